import torch

from popmask.methods.neural import trainer
from tests.hiding.records import LABELS, mixed


def test_the_gate_keeps_off_the_gpu_if_the_method_does(run_flow, rng, monkeypatch):
    asked = []
    monkeypatch.setattr(trainer, "find_device", lambda name: asked.append(name) or torch.device("cpu"))
    method = {"method": "adversarial", **LABELS, "steps": 2, "width": 8, "device": "cpu"}
    run_flow(mixed(rng)[:120], methods=[method])
    assert (set(asked), len(asked) > 1) == ({"cpu"}, True)
