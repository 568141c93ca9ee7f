"""A classical release and its checks, without the flow around them."""

import re

import numpy as np
import yaml

from popmask.core.randomness import Streams
from popmask.gate.checks import CHECKS, checks_promised
from popmask.gate.comparison import Comparison
from popmask.gate.policy import GateConfig
from popmask.gate.reference import Reference
from popmask.gate.verdict import Verdict
from popmask.methods.alteration.records import Alteration
from popmask.methods.base import Inputs
from popmask.methods.registry import make_method
from popmask.release.altering import with_controls
from popmask.tables.frames import from_frame


class Release:
    def __init__(self, frame, steps, tampering=None, seed=0, gate=None, **roles):
        """`tampering` changes the released frame before it is judged."""
        self.given, self.steps, self.gate, self.roles = frame, steps, gate, roles
        self.method, self.source = make_method("steps", {"steps": steps}).with_roles(roles), from_frame(frame, "It")
        streams = Streams.derive(seed, b"")
        self.altered = self.method.alter(Inputs(self.source), streams.generator("method"))
        rows, origins = self.altered.records, self.altered.origins
        origins = np.arange(len(frame)) if origins is None else origins
        if tampering:
            changed = tampering(rows.to_pandas())
            rows, origins = from_frame(changed.reset_index(drop=True), "It"), origins[changed.index]
        self.frame = rows.to_pandas()
        made = Alteration(self.source.take(origins), rows, self.method.labelling, streams, pledges=self.altered.pledges)
        self.alteration = with_controls(self.method, self.altered.chosen, made, self.source, origins)
        design = {key: roles.get(key) for key in ("unit", "weight")}
        self.reference = Reference(self.source, streams, limits=GateConfig(**gate or {}), **design)

    @property
    def verdict(self):
        return Verdict.of([self[name] for name in checks_promised(self.method.promised)])

    def __getitem__(self, name):
        return CHECKS[name](Comparison(self.reference, self.alteration.released, alteration=self.alteration))

    def mended(self, check):
        """Made again with each change that the check's summary prints."""
        text = check.summary
        options = {step: yaml.safe_load(line) for step, line in re.findall(r"the (\w+) step `(.*?)`", text)}
        options |= {step: {option: None} for option, step in re.findall(r"`(\w+)` out of the (\w+) step", text)}
        added = [yaml.safe_load(line) for line in re.findall(r"Add `(.*?)` as the last", text)]
        others = {step: yaml.safe_load(line) for line, step in re.findall(r"Put `(.*?)` in place of the (\w+)", text)}
        assert options or added or others
        steps = [others.get(step["method"]) or step | options.get(step["method"], {}) for step in self.steps]
        return Release(self.given, [*steps, *added], gate=self.gate, **self.roles)
