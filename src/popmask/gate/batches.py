"""The check on a table that was masked in batches, as a whole."""

from popmask.gate.checks import named
from popmask.gate.comparison import Comparison
from popmask.gate.expectations import run_gate
from popmask.gate.verdict import Check, Status


def check_batches(whole: Comparison, *, were_conclusive: bool) -> Check:
    """Check the independence of all batches together.

    Batches that are each independent are not so together if both groups drift from one batch to the next.
    """
    verdict = run_gate(whole, named("schema", "independence"))
    check = verdict.objections[0] if verdict.objections else verdict["independence"]
    summary, status = f"With the earlier batches: {check.summary}", check.status
    if status is Status.FAILED:
        summary += " The new rows differ too much from the earlier ones."
    elif not were_conclusive:
        summary, status = f"{summary} An earlier batch was too small to judge.", Status.INCONCLUSIVE
    return check.model_copy(update={"name": "batches", "summary": summary, "status": status, "notes": ()})
