"""A much-used eager optimizer compiles its step, and nobody can tell."""

import pickle
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, hot, optim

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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("rule", "options"), RULES)
def test_it_gives_the_same_bits(monkeypatch, rule, options, dtype):
    with mg.disable_jit():
        _, *expected = train(rule, options, dtype)
    monkeypatch.setattr(hot, "SECONDS_BEFORE_COMPILING", 0)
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
