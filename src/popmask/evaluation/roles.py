"""Which columns are keys and which are sensitive, where the holder has not said."""

import pyarrow as pa
import pyarrow.compute as pc

from popmask.errors import quoted
from popmask.evaluation.spec import EvaluationSpec
from popmask.tables.kinds import plain

_KEYS = 4
_MOST_KEY_VALUES, _MOST_SECRET_VALUES = 100, 20


def with_guessed_roles(spec: EvaluationSpec, real: pa.Table, marked: list[str]) -> tuple[EvaluationSpec, list[str]]:
    """And a note on what was guessed."""
    counts = {
        name: pc.count_distinct(plain(real[name])).as_py() for name in real.column_names if real[name].drop_null()
    }
    varying = [name for name, count in counts.items() if count > 1]
    others = [name for name in varying if name not in spec.keys]
    coarse = [name for name in others if counts[name] <= _MOST_SECRET_VALUES]
    sensitive = spec.sensitive or [name for name in marked if name in others] or (coarse or others)[-1:]
    keys = spec.keys or [name for name in varying if name not in sensitive and counts[name] <= _MOST_KEY_VALUES][:_KEYS]
    roles = {"keys": keys, "sensitive": sensitive}
    guessed = [f"{quoted(names)} as {role}" for role, names in roles.items() if names and not getattr(spec, role)]
    note = f"The attacks take {', and '.join(guessed)}. Name your own under evaluation, or with --keys and --sensitive."
    return spec.model_copy(update=roles), [note] * bool(guessed)
