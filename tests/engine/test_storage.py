"""A graph's memory grows no faster than the job."""

import tracemalloc

import numpy as np
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad import Value


def peak_of(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_one_copy_serves_while_the_numbers_are_unchanged():
    matrix, x = np.eye(300), Value(np.ones(300))

    def run():
        y = x
        for step in range(200):
            matrix[0, 0] = 2 if step == 100 else 1
            y = matrix @ y
        y.sum().backward()

    assert peak_of(run) < 8 * matrix.nbytes
    assert x.grad[:2].tolist() == [2, 1]


def test_so_it_does_while_the_user_holds_a_values_data():
    w = Value(np.ones((200, 500)))
    held = w.data
    assert peak_of(lambda: sum(w[i].sum() for i in range(200)).backward()) < 6 * held.nbytes


def filled(x, steps):
    v = np.zeros_like(x, shape=(steps, 2))
    v[0] = x
    for i in range(1, steps):
        v[i] = np.sin(v[i - 1]) + v[i // 2, 0] / 3
        if i % 97 == 0:
            v[[0, 1, 1]] = v[2:5] * v.mean()
    return (v * v).sum()


def test_filling_an_array_takes_memory_in_proportion():
    small, large = (peak_of(lambda n=n: mg.grad(filled)(np.ones(2), n)) for n in (300, 1200))
    assert large < 5 * small


def test_and_its_derivatives_are_right():
    x = np.array([0.3, 0.8])
    assert mg.gradcheck(lambda x: filled(x, 100), x, order=2)
    assert_allclose(mg.jvp(lambda x: filled(x, 100), x, [1.0, 0])[1], mg.grad(filled)(x, 100)[0])
    compiled = mg.jit(mg.grad(filled))
    assert_allclose([compiled(x, 40) for _ in range(4)][-1], mg.grad(filled)(x, 40))


def test_an_array_that_something_else_holds_is_not_written():
    w = Value(1.0)
    v = w * np.ones(100)
    v[0] = 2
    square, data = v * v, v.detach()
    v[1] = 3 * w
    v[2] = 4 * w
    (square.sum() + v.sum()).backward()
    assert data[:3].tolist() == [2, 1, 1] and w.grad == 2 * 99 + 97 + 7
