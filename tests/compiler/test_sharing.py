"""An equal graph takes the kernels of an earlier one, and any other graph does not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.compiler import sharing

X, Y = np.random.default_rng(0).normal(size=(2, 6, 6))


def native(f, *args):
    compiled = mg.jit(f)
    for _ in range(3):
        assert_allclose(compiled(*args), f(*args), rtol=1e-6)
    return compiled


def layout_of(f, *args):
    return native(f, *args)._variants[0].program.layout


def looped(x, y, reverse=False, k=0.5):
    return mg.scan(lambda h, row: (np.tanh(k * h @ y + row), h), x[0], x, reverse=reverse)[1]


@pytest.mark.parametrize("f", [lambda x, y: np.tanh(x @ y) + 2, looped])
def test_an_equal_graph_is_not_compiled_again(f):
    assert layout_of(f, X, Y) is layout_of(f, Y, 2 * X)


def test_any_difference_makes_another_program():
    functions = [
        *(lambda x, y: x - y, lambda x, y: y - x, lambda x, y: x - x, lambda x, y: x - y.T),
        *(lambda x, y: x - 2 * y, lambda x, y: x - 3 * y, lambda x, y: x * X, lambda x, y: x * Y),
        *(lambda x, y: (x + y, x - y), lambda x, y: (x + y, x - y)[::-1]),
        *(looped, lambda x, y: looped(x, y, True), lambda x, y: looped(x, y, k=0.25)),
    ]
    layouts = [layout_of(f, X, Y) for f in functions]
    layouts.append(layout_of(functions[0], X.astype(np.float32), Y))
    assert len(set(map(id, layouts))) == len(layouts)


def test_models_that_share_kernels_keep_their_own_weights():
    nets = [mg.nn.MLP([40, 64, 64, 3]).eval() for _ in range(2)]
    calls, x = [mg.jit(mg.no_grad()(net.__call__)) for net in nets], np.ones((50, 40), np.float32)
    for _ in range(4):
        for net, call in zip(nets, calls):
            assert_allclose(call(x).data, net(x).data, atol=1e-5)
    assert len(sharing.recent) == 1


def test_little_is_kept(monkeypatch):
    monkeypatch.setattr(sharing, "MOST_KEPT", 2)
    native(lambda x: x * np.arange(10_000.0), np.ones(10_000))
    assert not sharing.recent
    for n in range(2, 6):
        native(np.sin, np.ones(n))
    assert len(sharing.recent) == 2
