"""The config file: its keys, their defaults, and plain messages for mistakes in it."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    FiniteFloat,
    PlainSerializer,
    Tag,
    model_validator,
)

from popmask.core import limits
from popmask.core.errors import InputError, suggestion
from popmask.core.sections import Names, Section, as_list, validated
from popmask.core.yaml_file import read_yaml
from popmask.evaluation.spec import EvaluationSpec
from popmask.gate.policy import GateConfig
from popmask.marking.constraints import Constraints
from popmask.marking.spec import MarkingSpec
from popmask.methods.alteration.base import labelling_of
from popmask.methods.alteration.labels import Labelling
from popmask.methods.alteration.sdc.base import ROLES, Control
from popmask.methods.base import Method, Need, Promise
from popmask.methods.privacy.base import PrivateSynthesizer
from popmask.methods.registry import make_method, method_from
from popmask.methods.settings import HierarchySpec, TableSpec
from popmask.methods.tabulation.base import Tabulator
from popmask.release.combinations import require_compatible
from popmask.release.operation import Cluster, GpuConfig, Retention, Schedule
from popmask.release.populations import find_population
from popmask.tables.files import absolute, file_name, require_file
from popmask.tables.names import all_spelt_as, spelt_as
from popmask.tables.reading import Reading

MethodEntry = Annotated[
    Method,
    BeforeValidator(method_from),
    PlainSerializer(lambda method: {"method": method.name, **method.model_dump()}),
]


class Rehearsal(Section):
    rehearse: int = Field(ge=20, description="How many source rows to hold out and mask as the target.")


class Generated(Section):
    """Any other key is an option of the population."""

    model_config = ConfigDict(extra="allow")

    population: str
    rows: int = Field(10_000, ge=2, le=limits.ROWS)

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


# Blank tags keep the union's branches out of the keys that messages show.
_PATH_OR_KEYS = Discriminator(lambda value: "" if isinstance(value, str) else " ")
Source = Annotated[Annotated[str, Tag("")] | Annotated[Generated, Tag(" ")], _PATH_OR_KEYS]
Target = Annotated[Annotated[str, Tag("")] | Annotated[Rehearsal, Tag(" ")], _PATH_OR_KEYS]

_COLUMN_LISTS = ("columns", "identifiers", "keep", "keys", "confidential")


class DataConfig(Reading):
    source: Source = Field(description="A path relative to the config, an fsspec URL, or a population to draw from.")
    target: Target | None = Field(None, description="A sample of the masked population, for estimators.")
    columns: Names | None = Field(None, min_length=1, description="Use only these columns.")
    where: str | None = Field(None, description="Use only the rows that meet this condition.")
    identifiers: Names = Field([], description="Columns that are never released.")
    keep: Names = Field([], description="Columns to release although they look like identifiers.")
    keys: Names = Field([], description="The columns that an intruder knows.")
    confidential: Names = Field([], description="The columns that an intruder wants.")
    weight: str | None = Field(None, description="The column of survey weights.")
    unit: str | None = Field(None, description="The column that names each row's household or series.")

    @property
    def title(self) -> str:
        return file_name(self.source) if isinstance(self.source, str) else f"The population '{self.source.population}'"

    def spelt_as(self, columns: Collection[str]) -> Self:
        """With names in the letter case of the file's."""
        lists = {key: all_spelt_as(names, columns) for key in _COLUMN_LISTS if (names := getattr(self, key))}
        roles = {key: spelt_as(name, columns) for key in ("weight", "unit") if (name := getattr(self, key))}
        return self.with_types_spelt_as(columns).model_copy(update=lists | roles)


def _by_suffix(name: object) -> object:
    return {"excel": "xlsx", "stata": "dta", "spss": "sav"}.get(name.lower(), name) if isinstance(name, str) else name


Format = Annotated[Literal["parquet", "csv", "xlsx", "dta", "sav"], BeforeValidator(_by_suffix)]


class PublishConfig(Section):
    formats: Annotated[list[Format], BeforeValidator(as_list)] = Field(["parquet", "csv"], min_length=1)
    method: str | None = Field(None, description="Publish this candidate, not the one with the least error.")
    disclose_marking: bool = False
    approval: Literal["none", "required"] = Field("none", description="Whether a person must approve each version.")
    allow_repeats: bool = Field(False, description="Accept the risk of releasing the same source rows again.")


class Budget(Section):
    epsilon: FiniteFloat = Field(gt=0, description="The most that a data set may spend, over all its releases.")
    delta: float | None = Field(None, gt=0, lt=1, description="Likewise. By default 1 over the number of rows.")


class Config(Section):
    name: str
    data: DataConfig
    marking: MarkingSpec | None = None
    methods: Annotated[list[MethodEntry], BeforeValidator(as_list)] = Field(
        default_factory=lambda: [make_method("swap", {})], min_length=1
    )
    tables: list[TableSpec] = Field([], description="Publish these tables, and no records.")
    hierarchies: dict[str, HierarchySpec] = Field({}, description="For the tables' columns.")
    rows: int | None = Field(None, ge=1, le=limits.ROWS)
    constraints: Constraints = Constraints()
    condition: str | None = Field(None, description="Draw only rows that meet this. For synthesizers.")
    seed: int | None = Field(None, repr=False)
    budget: Budget | None = Field(None, description="For private methods. By default what the config spends once.")
    evaluation: EvaluationSpec = EvaluationSpec()
    gate: GateConfig = GateConfig()
    publish: PublishConfig = PublishConfig()
    refresh: Literal["refuse", "append"] = Field("refuse", description="What to do when a released table has grown.")
    min_new_rows: int = Field(400, ge=20, description="The fewest new rows to mask as a batch of their own.")
    schedule: Schedule | None = None
    engine: Literal["memory", "dask"] = Field("memory", description="dask masks Parquet that does not fit in memory.")
    dask: Cluster | None = Field(None, description="By default two local workers.")
    gpu: GpuConfig = GpuConfig()
    retention: Retention = Retention()

    @property
    def candidates(self) -> dict[str, Method]:
        """The methods by label. A second use of a method is labelled NAME-2."""
        seen: Counter[str] = Counter()
        labelled = {}
        for method in self.methods:
            seen[label := method.label] += 1
            roles = self.data.model_dump(include=set(ROLES))
            labelled[label + f"-{seen[label]}" * (seen[label] > 1)] = (
                method.with_roles(roles) if isinstance(method, Control) else method
            )
        return labelled

    @property
    def private_step(self) -> PrivateSynthesizer | None:
        """The differentially private method, beside which there is never another."""
        return next((method.private_step for method in self.methods if method.private_step), None)

    @property
    def tabulates(self) -> bool:
        return isinstance(self.methods[0], Tabulator)

    @property
    def files(self) -> list[str]:
        """Those that count as input, beside the source and the target."""
        nested = [own.hierarchy for own in self.hierarchies.values() if own.hierarchy]
        return [*(file for method in self.methods for file in method.files), *nested]

    @property
    def labelling(self) -> Labelling:
        """Every method's."""
        return labelling_of(self.methods[0])

    @model_validator(mode="before")
    @classmethod
    def _with_implied_keys(cls, content: Any) -> Any:
        data = content.get("data") if isinstance(content, dict) else None
        if not isinstance(data, dict):
            return content
        implied: dict[str, Any] = {"methods": ["resample"]} if data.get("weight") else {}
        implied |= {"methods": ["recovery"]} if data.get("target") and not content.get("marking") else {}
        implied |= {"methods": ["cell_suppression"]} if content.get("tables") else {}
        if "household" in data and "unit" not in data:
            content = content | {"data": {"unit" if key == "household" else key: own for key, own in data.items()}}
        measured = {new: data[old] for old, new in (("keys", "keys"), ("confidential", "sensitive")) if data.get(old)}
        if measured and isinstance(evaluation := content.get("evaluation", {}), dict):
            content = content | {
                "evaluation": evaluation | {key: evaluation.get(key) or own for key, own in measured.items()}
            }
        if "steps" in content:
            if "methods" in content:
                raise InputError("give either steps or methods. Among methods, write a chain as {steps: [A, B]}.")
            implied["methods"] = [{"steps": content["steps"]}]
            content = {key: value for key, value in content.items() if key != "steps"}
        source = data.get("source")
        if isinstance(source, dict) and source.get("population") == "normal" and source.get("gamma") is not None:
            implied["marking"] = {"map": "linear", "angle": source["gamma"], "marked": ["z1"]}
        return implied | content

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        require_folder_name(self.name)
        if isinstance(self.data.target, Rehearsal) and self.marking is None:
            raise InputError("data.target.rehearse masks source rows, so it needs a marking.")
        are_households = [Promise.HOUSEHOLDS in method.promises for method in self.methods]
        are_classical = all(isinstance(method, Control) for method in self.methods)
        takes_a_unit = self.marking or any(are_households) or are_classical or self.private_step or self.tabulates
        if self.data.unit and not takes_a_unit:
            raise InputError(
                "data.unit keeps households whole, so it needs a marking, households or classical methods."
            )
        if any(are_households) and self.data.unit is None:
            raise InputError("households needs data.unit: the column that names each row's household.")
        others = [method.label for method in self.methods if Promise.CONSTRAINTS not in method.promises]
        if self.condition is not None and (others or self.marking or self.data.target):
            raise InputError("condition is for synthesizers alone. To mask only some rows, use data.where.")
        self.gate.require_measurable(self.evaluation)
        if self.refresh == "append" and (self.marking is None or not isinstance(self.data.source, str)):
            raise InputError("refresh: append masks a file's new rows, so it needs a file and a marking.")
        for method in self.methods:
            if Need.MARKING in method.needs and self.marking is None:
                raise InputError(f"{method.label} needs a marking. Add marking: {{marked: [COLUMN]}}.")
            if Need.TARGET in method.needs and self.data.target is None:
                raise InputError(f"{method.name} needs data.target: a masked sample, or {{rehearse: 200}}.")
        if (chosen := self.publish.method) is not None and chosen not in self.candidates:
            raise InputError(f"publish.method: '{chosen}' is not among methods. {suggestion(chosen, self.candidates)}")
        marked = [name for group in self.marking.marked_groups for name in group] if self.marking else []
        if both := set(self.data.identifiers) & {*self.data.keep, *marked, self.data.weight or ""}:
            raise InputError(f"data.identifiers drops '{min(both)}', so it cannot be kept, marked or a weight as well.")
        require_compatible(self)
        return self

    def overridden(self, labels: Collection[str], rows: int | None) -> Self:
        """With only these of its own candidates, if any are named. Others could protect less than the holder chose."""
        for label in labels:
            if label not in self.candidates:
                raise InputError(f"'{label}' is not among the config's methods. {suggestion(label, self.candidates)}")
        if rows is not None and not 1 <= rows <= limits.ROWS:
            raise InputError(f"rows must be at least 1, and at most {limits.ROWS:,}.")
        kept = [label for label in self.candidates if label in labels or not labels]
        changed = self.model_copy(update={"methods": [self.candidates[k] for k in kept], "rows": rows or self.rows})
        if (named := self.publish.method) is None:
            return changed
        if named not in kept:
            raise InputError(f"The config publishes only '{named}', so that must be among the methods.")
        relabelled = list(changed.candidates)[kept.index(named)]
        return changed.model_copy(update={"publish": self.publish.model_copy(update={"method": relabelled})})

    def require_tables(self) -> None:
        if not self.tabulates:
            raise InputError("The config would publish records. Add tables: [{by: [A, B]}], or use popmask run.")

    def require_inputs(self) -> None:
        if isinstance(self.data.source, Generated):
            find_population(self.data.source.population)
        for location in self.data.source, self.data.target, *self.files:
            if isinstance(location, str):
                require_file(location, or_folder=True)


def load_config(path: Path) -> Config:
    return validated(Config, read_config(path, lambda content: [content.get("data")]), path.name)


def read_config(path: Path, data_sections: Callable[[dict[str, Any]], object]) -> dict[str, Any]:
    """A config's keys, with a name, and with absolute paths in the list of sections that the function picks out."""
    require_file(path)
    content = read_yaml(path)
    sections = data_sections(content)
    for data in sections if isinstance(sections, list) else ():
        for key in ("source", "target") if isinstance(data, dict) else ():
            if isinstance(data.get(key), str):
                data[key] = absolute(data[key], path.parent)
            elif isinstance(drawn := data.get(key), dict) and isinstance(drawn.get("path"), str):
                drawn["path"] = absolute(drawn["path"], path.parent)
    _make_absolute([content.get(key) for key in ("methods", "steps", "hierarchies")], path.parent)
    return {"name": release_name(path), **content}


def _make_absolute(content: object, folder: Path) -> None:
    """The files that methods and hierarchies name, however deep."""
    if isinstance(content, dict):
        for key in {"substitutes", "model", "hierarchy"} & content.keys():
            if isinstance(content[key], str) and content[key] != "source":
                content[key] = absolute(content[key], folder)
    for inner in content.values() if isinstance(content, dict) else content if isinstance(content, list) else ():
        _make_absolute(inner, folder)


def is_release_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", name) is not None


def require_folder_name(name: str) -> None:
    if not is_release_name(name):
        raise InputError("name becomes a folder, so use only letters, digits, '.', '_' and '-'.")


def release_name(location: str | Path) -> str:
    """A usable name from a file's."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", file_name(location).split(".")[0]).strip("-_")[:100] or "release"
