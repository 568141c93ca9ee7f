"""What a differentially private release says of itself.

It leaves out what the data set has spent on other releases, since which tables share rows is a fact about the rows.
"""

import math
from typing import Any

from popmask.core.errors import PopmaskError
from popmask.methods.privacy.accounting import Account
from popmask.release.tiers import Tiers, tier_name


def guarantee_of(account: Account | None, tiers: Tiers | None) -> dict[str, Any]:
    if account is None:
        raise PopmaskError("The candidate has no account of its noise, so it was not published.")
    facts: dict[str, Any] = {
        "epsilon": account.epsilon,
        "delta": account.delta,
        "neighbours": (
            "source tables that differ by one added or removed person, who gives one row"
            if account.max_rows == 1
            else f"source tables that differ by one added or removed person, of whom at most {account.max_rows:,} "
            "rows are used"
        ),
        "max_rows": account.max_rows,
        "covers": "That covers every file in this folder. Column names, the domain and the options count as public.",
        "outside": (
            "The gate's decision to publish is outside the guarantee: validation and its checks saw the source "
            "without noise. Other releases of the same people add to epsilon and delta."
        ),
        "noise": "from a secret seed" if account.is_seeded else "from a secure source",
        "renyi_order": account.order,
        "mechanisms": [mechanism.model_dump() for mechanism in account.mechanisms],
    }
    if tiers:
        facts["tiers"] = [tier_name(tiers.name, epsilon) for epsilon in tiers.epsilons]
        facts |= {"total_epsilon": math.fsum(tiers.epsilons), "total_delta": len(tiers.epsilons) * account.delta}
    return facts
