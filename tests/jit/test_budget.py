"""When `jit` finds another program worth making, and what its plain calls do meanwhile."""

import functools
import gc

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim
from minigrad.compiler.native import machine
from minigrad.jit import function
from minigrad.jit.budget import CALLS_A_PROGRAM, FREE_SHAPES


def total():
    return mg.jit(lambda x: x.sum())


def test_the_first_shapes_compile_at_once_and_rare_ones_never():
    f = total()
    for length in range(1, 41):
        assert [f(np.ones(length)) for _ in range(10)] == [length] * 10
        assert f.traces == f.compiles == min(length, FREE_SHAPES)


def test_a_shape_compiles_once_it_has_come_often_and_is_paid_for():
    f = total()
    for length in range(1, FREE_SHAPES + 1):
        for _ in range(100):
            f(np.ones(length))
    for _ in range(CALLS_A_PROGRAM - 1):
        f(np.ones(99))
    assert f.traces == FREE_SHAPES
    assert [f(np.ones(99)), f(np.ones(99))] == [99, 99]
    assert f.compiles == FREE_SHAPES + 1


@pytest.mark.slow
def test_a_long_run_compiles_each_of_many_lengths_once():
    f, lengths = total(), np.random.default_rng(0).integers(1, 41, 6000).tolist()
    assert [f(np.ones(n)) for n in lengths] == lengths
    assert f.traces == f.compiles == 40


def test_among_many_shapes_the_first_few_wait_too():
    f = total()
    for _ in range(10):
        assert [f(np.ones(n)) for n in range(1, 16)] == list(range(1, 16))
    assert (f.traces, f.compiles) == (1, 0)


def test_a_call_that_raises_is_undone_though_no_trace_was_compiled():
    w = mg.Value(0.0)

    @mg.jit
    def step(x):
        w.data += x.sum() + 1
        return x[-1]

    for length in range(1, 8):
        step(np.ones(length))
    with pytest.raises(IndexError):
        step(np.ones(0))
    assert w.data == 35


def test_a_dear_program_waits_longer_than_a_cheap_one():
    def compiles(depth):
        f = mg.jit(lambda x: functools.reduce(lambda y, _: np.sin(y), range(depth), x))
        for length in [*range(1, 7)] * 150:
            f(np.ones(length))
        return f.compiles

    assert compiles(100) == 0 < compiles(1)


def test_another_length_calls_the_helpers_that_are_loaded(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # a tile's height depends on a thread's rows
    f, w = mg.jit(lambda x: x @ w), np.random.default_rng(0).normal(size=(37, 41))
    for x in np.ones((600, 37)), np.ones((1200, 37)):
        np.testing.assert_allclose([f(x), f(x)][1], x @ w)
    new, old = (set(variant.program.libraries.values()) for variant in f._variants)
    assert new & old
    del new, old
    del f._variants[1]
    machine._recent.clear()
    gc.collect()
    np.testing.assert_allclose(f(x), x @ w)


def test_few_programs_are_kept_if_they_are_large(monkeypatch):
    monkeypatch.setattr(function, "MAX_BYTES", 0)
    f = total()
    for length in range(1, 2 * function.FEW_VARIANTS):
        for _ in range(200):
            f(np.ones(length))
    assert len(f._variants) == function.FEW_VARIANTS


def trained(wrap, fails):
    mg.seed(0)
    model = nn.Sequential(nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4), nn.Dropout(0.5))
    optimizer, rng = optim.Adam(model.parameters()), np.random.default_rng(0)

    @wrap
    def step(x):
        (model(x) ** 2).mean().backward()
        optimizer.step()
        if len(x) == 99:
            raise KeyError
        optimizer.zero_grad()

    for rows in range(5, 20):
        for _ in range(3):
            step(rng.normal(size=(rows, 3)))
        if fails:
            with pytest.raises(KeyError):
                step(np.ones((99, 3)))
        mg.seed(rows)  # since its draws stay drawn
    return model.state_dict()


@pytest.mark.parametrize("fails", [False, True])
def test_plain_calls_train_as_eager_code_does_and_one_that_raises_leaves_nothing(fails):
    expected = trained(lambda step: step, fails=False)
    for name, result in trained(mg.jit, fails).items():
        np.testing.assert_allclose(result, expected[name], rtol=1e-5, atol=1e-7)


def test_a_plain_call_is_made_on_the_real_objects():
    w, seen = mg.Value(1.0), []

    @mg.jit
    def step(x):
        w.data += x.sum()
        if len(x) == 99:
            seen.append(x)

    for length in range(1, FREE_SHAPES + 1):
        step(np.zeros(length))
    step(x := np.ones(99))
    assert w.data == 100 and seen[0] is x and "a new shape waits" in step.explain()
