"""Ways to protect a table: one family in each folder, and the protocol that a plug-in method implements."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from popmask.gate.checks import Guarantee
    from popmask.gate.comparison import Comparison
    from popmask.methods.base import Candidate, Context, Disclosure, Inputs, Makes, Method, Need, Output

__all__ = [
    "Candidate",
    "Comparison",
    "Context",
    "Disclosure",
    "Guarantee",
    "Inputs",
    "Makes",
    "Method",
    "Need",
    "Output",
]


def __getattr__(name: str) -> Any:
    # The networks below must load with torch and NumPy alone.
    if name in __all__:
        from popmask.methods import base

        return getattr(base, name)
    raise AttributeError(f"module 'popmask.methods' has no attribute {name!r}")
