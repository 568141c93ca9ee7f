"""Which of a config's keys can go with each family of methods, and with each engine."""

from itertools import product
from typing import TYPE_CHECKING

from popmask.core.errors import InputError
from popmask.methods.alteration.base import Alterer, labelling_of
from popmask.methods.alteration.sdc.base import Control
from popmask.methods.base import PartwiseMethod
from popmask.methods.privacy.base import require_public
from popmask.methods.tabulation.base import CellMethod, Tabulator

if TYPE_CHECKING:
    from popmask.release.config import Config


def require_compatible(config: "Config") -> None:
    _keeps_its_guarantee(config)
    _can_alter_rows(config)
    _can_tabulate(config)
    _suits_its_engine(config)


def _keeps_its_guarantee(config: "Config") -> None:
    if (method := config.private_step) is None:
        if config.budget:
            raise InputError("budget caps differential privacy, which none of the methods has. Use marginals.")
        return
    require_public(config.constraints)
    is_formula = config.marking and (config.marking.variables or config.marking.map)
    for is_asked, why in [
        (config.methods[1:], "other methods: choosing among them on the source is outside the budget"),
        (config.data.weight, "data.weight: it draws the weight like any other column"),
        (config.data.target, "data.target: it masks nothing"),
        (config.refresh == "append", "refresh: append: set a budget, and each run is a release of its own"),
        (config.evaluation.holdout, "evaluation.holdout: it is fitted to every row"),
        (is_formula, "a marking with formulas or a map: those take their precision from the source"),
        (config.marking and method in config.methods, f"a marking, unless swap follows: steps: [{method.name}, swap]"),
    ]:
        if is_asked:
            raise InputError(f"{method.name} cannot go with {why}.")
    if isinstance(method.epsilon, list) and len(config.name) > 75:
        raise InputError("name must have at most 75 characters, since each tier's adds its epsilon.")


def _can_alter_rows(config: "Config") -> None:
    if not (altering := [method.name for method in config.methods if isinstance(method, Alterer)]):
        return
    if any(labelling_of(method) != config.labelling for method in config.methods):
        raise InputError(
            "every method must have the same labels, group and windows, or one could release what another hides."
        )
    for method, key in product(config.methods, ("weight", "unit")):
        if isinstance(method, Control) and (getattr(method, key) or "").lower() not in (
            "",
            (getattr(config.data, key) or "").lower(),
        ):
            raise InputError(f"{method.label}: name the {key} under data, since the whole run must know it.")
    if dropped := set(config.data.identifiers) & set(config.labelling.named):
        raise InputError(
            f"data.identifiers drops '{min(dropped)}' before {altering[0]} can use it. Leave it out there."
        )
    others = {
        "a marking": config.marking,
        "data.target": config.data.target,
        "data.unit": config.data.unit and not all(isinstance(method, Control) for method in config.methods),
        "rows": config.rows,
    }
    if found := next((key for key, value in others.items() if value), None):
        raise InputError(f"{altering[0]} alters each record on its own, so it cannot go with {found}.")


def _can_tabulate(config: "Config") -> None:
    if not (config.tables or config.hierarchies or any(isinstance(method, Tabulator) for method in config.methods)):
        return
    for method in config.methods:
        if not isinstance(method, Tabulator):
            raise InputError(f"{method.label} publishes records, so it cannot go with tables or maps.")
        if isinstance(method, CellMethod) != bool(config.tables):
            raise InputError(
                f"{method.name} {'cannot go with' if config.tables else 'needs'} tables: [{{by: [A, B]}}]."
            )
    if config.data.weight:
        raise InputError("data.weight does not apply to tables. For weighted counts, sum the weight.")
    gate = config.gate.model_dump(exclude_defaults=True)
    others = {
        "marking": config.marking,
        "data.target": config.data.target,
        "rows": config.rows,
        "gate": gate,
        "constraints": config.constraints,
    }
    if found := next((key for key, value in others.items() if value), None):
        raise InputError(f"{found} is about records, so it cannot go with tables or maps.")


def _suits_its_engine(config: "Config") -> None:
    if config.engine != "dask":
        if config.dask:
            raise InputError("dask describes the cluster of engine: dask, so set that too.")
        return
    needing_memory = {
        **{method.label: not isinstance(method, PartwiseMethod) for method in config.methods},
        "a generated source": not isinstance(config.data.source, str),
        "data.unit": config.data.unit,
        "data.weight": config.data.weight,
        "data.target": config.data.target,
        "constraints": config.constraints,
        "refresh: append": config.refresh == "append",
    }
    if found := next((what for what, is_asked in needing_memory.items() if is_asked), None):
        raise InputError(f"engine: dask masks a Parquet table with swap. For {found}, leave engine out.")
