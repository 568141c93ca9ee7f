from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from popmask import InputError
from popmask.methods.neural import trainer
from popmask.methods.neural.gan import Gans, Schedule, TrainingSet
from popmask.methods.neural.gates import learn_gates
from popmask.methods.neural.networks import Perceptrons
from popmask.methods.neural.samples import Samples
from popmask.methods.neural.trainer import Pool, find_device, on_one_thread, train

CPU = torch.device("cpu")
SHORT = Schedule(steps=30, batch=32, learning_rate=0.002, instance_noise=0.5)
POINTS = np.random.default_rng(9).normal(size=(2000, 2))
needs_a_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def training_set(shift):
    return TrainingSet(POINTS * [1, 0.5] + shift, POINTS, len(POINTS))


def trained(seeds, training_sets, schedule=SHORT, device=CPU, progress=lambda steps: None):
    gans = Gans(2, 16, [np.random.default_rng(seed) for seed in seeds], device)
    return [generator(POINTS) for generator in gans.train(training_sets, schedule, progress)]


def test_batched_perceptrons_equal_torchs_own(rng):
    networks = Perceptrons.new([3, 5, 2], rng.spawn(4), CPU)
    networks.layers[-1][0].data.normal_()
    rows = torch.randn(4, 7, 3)
    plain = torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.LeakyReLU(0.2), torch.nn.Linear(5, 2))
    for layer, (weights, biases) in zip(plain[::2], networks.layers, strict=True):
        layer.weight.data, layer.bias.data = weights[2].T, biases[2, 0]
    torch.testing.assert_close(networks(rows)[2], plain(rows[2]))


def test_a_pool_serves_every_row_equally(rng):
    served = Pool([np.arange(10.0)[:, None]], 101, [rng], CPU).at(torch.arange(303))
    assert set(np.bincount(served.int().numpy().ravel())) == {30, 33}


def test_each_model_learns_its_own_lesson():
    first, second = trained([1, 2], [training_set([1, 0]), training_set([0, -1])], replace(SHORT, steps=700, batch=128))
    np.testing.assert_allclose([first.mean(axis=0), second.mean(axis=0)], [[1, 0], [0, -1]], atol=0.1)
    np.testing.assert_allclose(first.std(axis=0), [1, 0.5], atol=0.12)


def test_a_model_is_the_same_alone_and_beside_one_that_blows_up():
    (alone,) = trained([1], [training_set(1)])
    ruined, beside = trained([2, 1], [training_set(np.nan), training_set(1)])
    assert np.isnan(ruined).all()
    assert np.abs(alone - POINTS).mean() > 0.02
    np.testing.assert_allclose(beside, alone, atol=1e-4)


@pytest.mark.parametrize("frozen", [0, 1, 2])
def test_frozen_layers_stay(rng, frozen):
    gans = Gans(2, 16, [rng], CPU)
    networks = gans._generators.curved, gans._discriminators
    before = [[weights.clone() for weights, _ in network.layers] for network in networks]
    gans.train([training_set(1)], replace(SHORT, frozen=frozen), lambda steps: None)
    for network, old in zip(networks, before, strict=True):
        stayed = [torch.equal(weights, was) for (weights, _), was in zip(network.layers, old, strict=True)]
        assert stayed == [depth < frozen for depth in range(3)]


def test_the_loop_reads_nothing_back_and_reports_every_step():
    reported = []
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        trained([1], [training_set(1)], replace(SHORT, steps=5), progress=reported.append)

    def outside_the_optimiser(event):  # on the CPU, Adam reads its own step count
        return event is None or ("Optimizer" not in event.name and outside_the_optimiser(event.cpu_parent))

    names = {event.name for event in profile.events() if outside_the_optimiser(event)}
    assert "aten::baddbmm" in names
    assert not names & {"aten::item", "aten::nonzero", "aten::normal_", "aten::random_"}
    assert sum(reported) == 5


def test_models_that_train_in_threads_are_those_trained_alone():
    def train_one(seed):
        return trained([seed], [training_set(seed)])[0]

    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(train_one, [1, 2])), [train_one(1), train_one(2)])


def test_a_thread_that_starts_during_another_training_keeps_its_threads(monkeypatch):
    monkeypatch.setattr(trainer, "_THREADS_AT_START", 2)
    counts = []

    def train_a_large_network():
        train(lambda _: counts.append(torch.get_num_threads()), 1, 1, CPU, lambda _: None, is_small=False)
        counts.append(torch.get_num_threads())

    with on_one_thread(), ThreadPoolExecutor(1) as pool:
        pool.submit(train_a_large_network).result()
        counts.append(torch.get_num_threads())
    assert counts == [2, 2, 1]


def test_cuda_is_refused_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert find_device("auto") == CPU
    with pytest.raises(InputError, match="finds no GPU"):
        find_device("cuda")


@needs_a_gpu
def test_a_replayed_graph_gives_what_the_cpu_does():
    training_sets = [training_set(1), training_set(-1)]
    on_the_gpu = trained([1, 2], training_sets, device=find_device("cuda"))
    np.testing.assert_allclose(on_the_gpu, trained([1, 2], training_sets), atol=5e-3)


def test_deterministic_kernels_are_asked_for_only_while_wanted():
    for is_wanted in True, False:
        with trainer.repeatable(is_wanted):
            assert torch.are_deterministic_algorithms_enabled() == is_wanted


@needs_a_gpu
@pytest.mark.parametrize("source_steps", [0, 50])
def test_gates_are_learned_on_a_gpu_and_repeat(rng, source_steps):
    source = (rng.normal(size=(2000, 4)) + rng.normal(size=(2000, 1))).astype(np.float32) / 1.4
    target = np.column_stack([source[:300, :3], source[300:600, 3]])
    with trainer.repeatable(True):
        first, again = (
            learn_gates(
                [Samples(source, target, np.arange(4), 4, np.random.default_rng(0))],
                150,
                find_device("cuda"),
                print,
                source_steps,
            )[0]
            for _ in range(2)
        )
    assert first.tolist() == again.tolist() == [first[0]] * 3 + [not first[0]]
