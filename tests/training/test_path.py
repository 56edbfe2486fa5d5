import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, optim


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("batch_size, steps", [(None, 300), (2, 900)])
def test_the_path_has_the_start_and_every_step(jit, batch_size, steps):
    a, B = Value(2.0), Value(np.ones((2, 3), np.float32))

    def loss(x):
        return (a * a + (B * B).sum()) * x.mean()

    optimizer, options = optim.GD([a, B], lr=0.001), {"batch_size": batch_size, "jit": jit}
    of_a, of_B = mg.fit(loss, optimizer, np.ones(5), epochs=300, keep_path=True, **options).path
    assert (of_B.shape, of_B.dtype, of_a.dtype) == ((steps + 1, 2, 3), np.float32, np.float64)
    assert_allclose(of_a, 2 * 0.998 ** np.arange(steps + 1))
    assert_allclose(of_B[:, 1, 2], of_a / 2, rtol=1e-4)
    assert_array_equal(of_B[-1], B.data)
    again = mg.fit(loss, optimizer, np.ones(5), epochs=1, keep_path=True, **options).path[0]
    assert again[0] == of_a[-1] and again[-1] == a.data


def test_keeping_the_path_leaves_the_loop_native():
    w = Value(1.0)
    optimizer = optim.Adam([w], lr=1e-4)
    result = mg.fit(lambda: w * w, optimizer, epochs=2000, jit=True, keep_path=True)
    assert all(each.repeats for each in optimizer._compiled.fit_steps.on_all_rows._variants)
    assert_allclose(result.path[0][:-1] ** 2, result.losses)


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("make", [optim.LBFGS, lambda params: optim.GD(params, lr=0.01)])
def test_a_run_that_stops_early_has_a_step_for_each_loss(jit, make):
    w = Value([3.0, -2.0])
    options = {"epochs": 5000, "tol": 1e-13, "jit": jit, "keep_path": True}
    result = mg.fit(lambda: mg.cosh(w).sum(), make([w]), **options)
    assert_allclose(np.cosh(result.path[0][:-1]).sum(axis=1), result.losses)
    assert_array_equal(pickle.loads(pickle.dumps(result)).path[0][-1], w.data)


@pytest.mark.parametrize("jit", [False, True])
def test_a_run_that_diverges_gives_its_path_so_far(jit):
    w = Value(1.0)
    with pytest.raises(mg.DivergenceError) as caught:
        mg.fit(lambda: w * w, optim.GD([w], lr=5.5), epochs=500, jit=jit, keep_path=True)
    assert_allclose(caught.value.path[0], (-10.0) ** np.arange(len(caught.value.losses) + 1))


def test_a_path_that_cannot_fit_is_refused_before_any_step():
    w = Value(np.ones(100_000))
    with pytest.raises(MemoryError, match=r"800,000\.0 GB.*fewer epochs"):
        mg.fit(w.sum, optim.GD([w], lr=0.1), epochs=10**9, keep_path=True)
    assert (w.data == 1).all()
    assert mg.fit(w.sum, optim.GD([w], lr=0.1), epochs=1).path is None
