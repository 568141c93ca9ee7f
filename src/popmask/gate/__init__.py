"""The checks that decide what may leave, as Great Expectations expectations."""

from typing import TYPE_CHECKING, Any

from popmask.gate.verdict import Check, Status, Verdict

if TYPE_CHECKING:
    from popmask.gate.expectations import ExpectMaskingCheckToPass, register_source

__all__ = ["Check", "ExpectMaskingCheckToPass", "Status", "Verdict", "register_source"]


def __getattr__(name: str) -> Any:
    # Great Expectations takes seconds to load, and reading a verdict does not need it.
    if name in __all__:
        from popmask.gate import expectations

        return getattr(expectations, name)
    raise AttributeError(f"module 'popmask.gate' has no attribute {name!r}")
