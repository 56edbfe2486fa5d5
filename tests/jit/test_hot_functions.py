"""Much-used parts of eager layers are compiled, and nobody can tell."""

import gc
import itertools
import tracemalloc
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value
from minigrad.jit import eager
from minigrad.jit.function import Compiled
from minigrad.nn import functional as F

FILTERS = np.random.default_rng(1).normal(size=(4, 3, 3, 2))
LAYERS = {
    "conv2d": lambda x: F.conv2d(x, FILTERS.astype(x.dtype), stride=(1, 2), padding=1),
    "conv1d": lambda x: F.conv1d(x[0], np.ones((2, 31, 3), x.dtype), dilation=2, padding="same"),
    "overlapping max": lambda x: F.max_pool2d(x, 3, stride=2, padding=1),
    "max of a view": lambda x: F.max_pool2d(x.mT, 2),
    "max of one entry": lambda x: F.max_pool2d(x, 1),
    "average": lambda x: F.avg_pool2d(x, 3, stride=1),
    "relu": lambda x: mg.relu(x[:, ::-1]),
    "gelu": lambda x: mg.gelu(x.astype(np.float32)),
}


def results(layer, dtype):
    rng, found = np.random.default_rng(0), []
    for turn in range(6):
        numbers = rng.normal(size=(4, 3, 31, 96)).round(1 if turn % 2 else 9)  # some with ties
        numbers.flat[rng.integers(numbers.size, size=turn // 5 * 3)] = [np.nan, np.inf, -np.inf]
        x = Value(numbers, dtype=dtype)
        with np.errstate(invalid="ignore"):
            y = layer(x)
            y.backward(rng.normal(size=y.shape))
            found += [y.data, x.grad, np.float64(y.sum().data)]
    return found


@pytest.fixture
def called(monkeypatch):
    """The compiled functions that have been called."""
    found, call = set(), Compiled.__call__
    monkeypatch.setattr(Compiled, "__call__", lambda f, *args: found.add(f) or call(f, *args))
    return found


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", LAYERS)
def test_they_give_the_same_numbers(monkeypatch, called, name, dtype):
    with mg.disable_jit():
        expected = results(LAYERS[name], dtype)
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    for found, wanted in zip(results(LAYERS[name], dtype), expected, strict=True):
        np.testing.assert_array_equal(found, wanted, strict=True)
    assert called and all(function.compiles for function in called)


def test_relu_of_minus_zero_stays_plus_zero(monkeypatch):
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    for _ in range(5):
        assert not np.signbit(mg.relu(np.full(10_000, -0.0))).any()


def test_shapes_that_keep_changing_are_not_compiled(monkeypatch, called):
    clock = itertools.count(step=eager.SECONDS_BEFORE_COMPILING / 10)
    monkeypatch.setattr(eager, "time", types.SimpleNamespace(perf_counter=clock.__next__))
    for length in range(9000, 9400):
        F.max_pool1d(np.ones((1, length)), 2)
    assert not called


def test_a_window_that_would_take_long_to_compile_is_not(monkeypatch, called):
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    for _ in range(4):
        assert F.avg_pool2d(np.ones((2, 64, 64)), 64).tolist() == [[[1]], [[1]]]
    assert not called


@pytest.mark.slow
def test_the_memory_that_they_keep_is_limited(monkeypatch):
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    monkeypatch.setattr(eager, "MAX_ENTRIES", 2**20)
    tracemalloc.start()
    try:
        for length in range(2**18, 2**18 + 12):
            for _ in range(4):
                F.max_pool1d(np.ones((1, length)), 3, padding=1)
        gc.collect()
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * 8 * eager.MAX_ENTRIES
