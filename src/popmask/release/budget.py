"""Charging a run's epsilon and delta to its data set, before any noise is drawn."""

import math
from itertools import product

from popmask.core.errors import quoted
from popmask.methods.base import Cost
from popmask.methods.settings import Budget
from popmask.release.custody import require_records
from popmask.release.ingest import PEOPLE
from popmask.release.ledger.entries import State
from popmask.release.ledger.fingerprints import column_key
from popmask.release.ledger.overlap import may_share_people
from popmask.release.ledger.rows import EVERYTHING, Fingerprints
from popmask.release.ledger.spending import Charge, Spending
from popmask.release.ledger.views import Span, View, views_of
from popmask.release.publication import settled_entries
from popmask.release.record import Balance
from popmask.release.repeats import fingerprints_of, is_fingerprinted
from popmask.release.request import request_of
from popmask.release.store import Run
from popmask.release.tiers import Tiers, tier_name

_ROUNDING = 1e-9


def charge(run: Run, cost: Cost, *, is_dry: bool) -> tuple[Balance, str | None]:
    """What the data set has spent afterwards, and why nothing was charged, if the cap forbids it.

    A run is charged once, however often it is resumed, since every attempt gets the same noise.
    """
    config, ledger, (epsilon,) = run.config(), run.store.ledger, cost.epsilons
    tiers, spending = config.tiers or Tiers(name=config.name, epsilons=[epsilon]), Spending(ledger)
    spellings = [rows for rows, _ in fingerprints_of(run)] if is_fingerprinted(config) else []
    budget = config.budget or Budget(epsilon=math.fsum(tiers.epsilons))
    with run.store.ledger_locked():
        require_records(run.store, settled_entries(run.store))  # a resumed run may have checked long ago
        charges = spending.charges()
        earlier = [
            paid
            for paid in charges
            if paid.run != run.id and (paid.name == tiers.name or _shares(spending, paid, spellings))
        ]

        def balance(epsilons: list[float]) -> Balance:
            return Balance(
                epsilon=math.fsum([*epsilons, *(paid.epsilon for paid in earlier)]),
                delta=math.fsum([len(epsilons) * cost.delta, *(paid.delta for paid in earlier)]),
                runs=len(earlier) + len(epsilons),
                cap=budget.epsilon,
            )

        if any(paid.run == run.id for paid in charges):
            return balance([epsilon]), None
        # The later tiers count too, so that a set of them is not left half published.
        later = tiers.epsilons[tiers.epsilons.index(epsilon) + 1 :]
        wanted = balance([epsilon, *(tier for tier in later if not _is_made(run, tiers, tier))])
        if refusal := _refusal(balance([]), wanted, budget, run.source().num_rows, is_stated=config.budget is not None):
            return balance([]), refusal + _why_counted(earlier, tiers.name)
        if is_dry:
            return balance([]), None
        entered = Charge(
            name=tiers.name,
            release=run.name,
            run=run.id,
            epsilon=epsilon,
            delta=cost.delta,
            max_rows=cost.max_rows or 1,
            key_check=ledger.key_check,
        )
        spending.enter(entered, [_views(run, cost, rows) for rows in spellings])
        return balance([epsilon]), None


def _views(run: Run, cost: Cost, rows: Fingerprints) -> list[View]:
    """Where people have several rows, another table of them may share none, so their identifier alone is a sign."""
    views = views_of(rows, run.source().schema.names, run.config().data.identifiers)
    if cost.max_rows is None or not run.has_table(PEOPLE):
        return views
    person = [column_key(run.table(PEOPLE).column_names[0])]
    (tally,) = rows.tallies([(frozenset(person), EVERYTHING)])
    views = [view for view in views if not (view.span is Span.IDENTIFIER_AND_ONE and view.columns[:-1] == person)]
    return [*views, View(Span.IDENTIFIER, person, len(rows), EVERYTHING, tally.fingerprints, tally.counts)]


def _shares(spending: Spending, earlier: Charge, spellings: list[Fingerprints]) -> bool:
    return any(may_share_people(*pair) for pair in product(spending.views(earlier), spellings))


def _is_made(run: Run, tiers: Tiers, epsilon: float) -> bool:
    """Whether that tier would be found unchanged, and so cost nothing."""
    config, name = run.config(), tier_name(tiers.name, epsilon)
    made = [e for e in settled_entries(run.store) if e.name == name and e.state in (State.PUBLISHED, State.HELD)]
    asked = config.model_copy(update={"methods": [config.methods[0].with_epsilon(epsilon)]})
    return bool(made) and made[-1].request == request_of(run, asked)


def _why_counted(earlier: list[Charge], name: str) -> str:
    others = list(dict.fromkeys(paid.release for paid in earlier if paid.name != name))
    return f". That counts {quoted(others)}, whose source has rows or identifiers of this one" * bool(others)


def _refusal(spent: Balance, wanted: Balance, budget: Budget, rows: int, *, is_stated: bool) -> str | None:
    for key, cap in ("epsilon", budget.epsilon), ("delta", budget.delta or 1 / rows):
        if (total := getattr(wanted, key)) > cap * (1 + _ROUNDING):
            finding = f"this data set has spent {key} {getattr(spent, key):g}, and this would make it {total:g}"
            if key == "delta" and budget.delta is None:
                return f"{finding}, which is above 1 over its number of rows. Lower delta, or set budget.delta"
            if is_stated:
                return f"{finding}, past budget.{key} of {cap:g}"
            return (
                f"{finding}. To allow more than one release's worth, set a cap such as budget: {{epsilon: {total:g}}}"
            )
    return None
