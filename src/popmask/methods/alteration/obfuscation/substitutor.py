"""A fitted PASS model, and its file: safetensors, with the substitutes inside as Parquet."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
from pydantic import BaseModel

from popmask.core.errors import InputError, PopmaskError, quoted
from popmask.methods.alteration.features import Features
from popmask.methods.alteration.labels import Label, Labelling
from popmask.tables.files import file_name, opened, require_file
from popmask.tables.write import bare_schema

if TYPE_CHECKING:
    from popmask.methods.neural.substitution import SubstitutionNetwork

FORMAT_VERSION = 1
_KEY, _ROWS = "popmask", "substitute rows"
_MOST_HEADER_BYTES = 50_000_000

Origin = Literal["source", "file", "synthesizer"]


class Description(BaseModel):
    format_version: int = FORMAT_VERSION
    labelling: Labelling
    features: Features
    shapes: list[list[int]]
    width: int
    origin: Origin
    """Of the substitutes."""


@dataclass(frozen=True)
class Substitutor:
    description: Description
    chooser: "SubstitutionNetwork"
    substitutes: pa.Table

    def draw(
        self, records: pa.Table, private: list[Label], rng: np.random.Generator
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each record's substitute and, for each label, every class's mean probability of every substitute."""
        features = self.description.features
        if lacking := [name for name in features.columns if name not in records.column_names]:
            raise InputError(f"The model was fitted to {quoted(lacking)} too, which the table lacks.")
        drawn, sums = (
            list[np.ndarray](),
            [np.zeros((len(label.levels), self.substitutes.num_rows)) for label in private],
        )
        for probabilities in self.chooser.probabilities(features.blocks(records)):
            if not np.isfinite(probabilities).all():
                raise PopmaskError("pass: training diverged. Lower learning_rate.")
            start, ends = sum(map(len, drawn)), np.cumsum(probabilities, axis=1)
            drawn.append((ends[:, :-1] < rng.random((len(ends), 1)) * ends[:, -1:]).sum(axis=1))
            for label, totals in zip(private, sums, strict=True):
                totals += (
                    np.float32(label.codes[start : start + len(ends)] == np.arange(len(totals))[:, None])
                    @ probabilities
                )
        return np.concatenate(drawn), [totals / totals.sum(axis=1, keepdims=True) for totals in sums]

    def to_bytes(self) -> bytes:
        rows = pa.BufferOutputStream()
        pq.write_table(pa.table(self.substitutes.columns, bare_schema(self.substitutes.schema)), rows)
        tensors = self.chooser.weights() | {_ROWS: np.frombuffer(rows.getvalue(), np.uint8)}
        return safetensors.numpy.save(tensors, {_KEY: self.description.model_dump_json()})


def read_description(location: str) -> Description:
    require_file(location)
    with opened(location) as file:
        header = file.read(min(int.from_bytes(file.read(8), "little"), _MOST_HEADER_BYTES))
    try:
        content = json.loads(json.loads(header)["__metadata__"][_KEY])
        is_newer = content["format_version"] > FORMAT_VERSION
        description = None if is_newer else Description.model_validate(content)
    except (ValueError, KeyError, TypeError):
        raise _damaged(location) from None
    if description is None:
        raise InputError(f"{file_name(location)} has a newer format than this popmask reads. Upgrade popmask.")
    return description


def read_substitutor(location: str, device: str) -> Substitutor:
    from popmask.methods.neural.substitution import SubstitutionNetwork
    from popmask.methods.neural.trainer import find_device

    description = read_description(location)
    with opened(location) as file:
        content = file.read()
    try:
        tensors = safetensors.numpy.load(content)
        substitutes = pq.read_table(pa.BufferReader(tensors.pop(_ROWS).tobytes()))
        chooser = SubstitutionNetwork(description.shapes, substitutes.num_rows, description.width)
        chooser.load(tensors)
    except (safetensors.SafetensorError, pa.ArrowException, OSError, KeyError, RuntimeError):
        raise _damaged(location) from None
    return Substitutor(description, chooser.to(find_device(device)), substitutes)


def _damaged(location: str) -> InputError:
    return InputError(f"{file_name(location)} is damaged, or is not a model that pass saved.")
