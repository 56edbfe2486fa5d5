"""A much-used eager optimizer compiles its step, and nobody can tell."""

import itertools
import pickle
import types
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, optim
from minigrad.jit import eager

RULES = [
    (optim.GD, {"weight_decay": 0.1}),
    (optim.Momentum, {"nesterov": True}),
    (optim.RMSprop, {"centered": True, "momentum": 0.5}),
    (optim.Adam, {"amsgrad": True}),
    (optim.AdamW, {"maximize": True}),
]


def train(rule, options, dtype):
    rng = np.random.default_rng(0)
    params = [Value(rng.normal(size=shape), dtype=dtype) for shape in [(), (7,), (33, 5)]]
    optimizer, kept = rule(params, lr=0.01, **options), []
    for i in range(60):
        used = params if i % 10 else params[1:]
        loss = sum(mg.sin(param.T * (i % 3)).sum() for param in used)
        loss.backward()
        optimizer.lr *= 0.99
        optimizer.step()
        kept.append((params[1].data, optimizer.state[2].get("exp_avg")))
    return optimizer, [param.data for param in params], optimizer.state, kept


@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("rule", "options"), RULES)
def test_it_gives_the_same_bits(monkeypatch, rule, options, dtype):
    with mg.disable_jit():
        _, *expected = train(rule, options, dtype)
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    optimizer, *results = train(rule, options, dtype)
    np.testing.assert_equal(results, expected)
    assert optimizer._compiled.step.native.compiles >= 1
    assert pickle.loads(pickle.dumps(optimizer))._compiled.step is None
    with pytest.raises(RuntimeError, match="no parameter has been given a gradient"):
        optimizer.step()


def test_a_stepped_optimizer_is_freed_without_the_cycle_collector():
    w = Value(1.0)
    optimizer = optim.GD([w], lr=0.1)
    w.backward()
    optimizer.step()
    reference = weakref.ref(optimizer)
    del optimizer
    assert reference() is None


@pytest.fixture
def ticking(monkeypatch):
    """Makes each eager step seem to take a fifth of the time that a small one takes to compile."""
    clock = itertools.count(step=eager.SECONDS_BEFORE_COMPILING / 4.9)
    monkeypatch.setattr(eager, "time", types.SimpleNamespace(perf_counter=clock.__next__))


def traces_after(optimizer, choices):
    """How often the step has been traced, after one step for each choice of parameters."""
    for params in choices:
        for param in params:
            param.grad = 1.0
        optimizer.step()
    native = optimizer._compiled.step.native
    return native.traces if native else 0


def test_a_step_that_costs_more_to_compile_waits_longer(ticking):
    few, more = ([Value(0.0) for _ in range(count)] for count in (3, 100))
    assert traces_after(optim.GD(few, lr=1.0), [few] * 10)
    optimizer = optim.GD(more, lr=1.0)
    assert not traces_after(optimizer, [more] * 10)
    assert traces_after(optimizer, [more] * 10)


@pytest.mark.parametrize("shapes", [[()] * 3000, range(1, 101)], ids=["values", "shapes"])
def test_a_step_that_would_stall_is_never_compiled(monkeypatch, shapes):
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", 0)
    first, params = [Value(0.0)], [Value(np.zeros(shape)) for shape in shapes]
    optimizer = optim.GD(first, lr=1.0)
    assert traces_after(optimizer, [first] * 5)
    optimizer.add_param_group({"params": params})
    assert not traces_after(optimizer, [params] * 5)
    assert all(np.all(param.data == -5) for param in params)


def test_steps_that_keep_changing_pay_for_each_trace(ticking):
    params = [Value(0.0) for _ in range(6)]
    choices = [choice for choice in itertools.combinations(params, 3) for _ in range(3)]
    assert 0 < traces_after(optim.GD(params, lr=1.0), choices) <= 1 + len(choices) / 5
    assert [param.data for param in params] == [-30] * 6
