"""Matrices that are packed once for many products, and weights that stay packed between calls."""

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.native.runner import CALLS_A_COPY
from tests.compiler.native import build, run
from tests.compiler.programs import packed_products

rng = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("threaded", [False, True])
def test_packed_products_in_every_layout(request, target, seed, threaded):
    if threaded:
        request.getfixturevalue("eager_threads")
    products, inputs = packed_products(seed)
    assert "packed_matmul" in build(products, *inputs, steady=True)[0].describe()
    for result, expected in zip(run(products, *inputs, steady=True), products(*inputs)):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("unrolled", [False, True])
def test_a_recurrence_packs_its_weights_once(target, unrolled):
    def last_state(h, w):
        if not unrolled:
            return [mg.scan(lambda h, _: (np.tanh(h @ w[1].T), None), h, np.zeros(4))[0]]
        for _ in range(4):
            h = np.tanh(h @ w[1].T)
        return [h]

    inputs = rng.normal(size=(41, 101)), rng.normal(size=(2, 101, 101)) / 10
    names = [x.nodes[0].name for x in build(last_state, *inputs)[0].layout.all_kernels()]
    assert names.count("packed") == 1 and "matmul" not in names
    np.testing.assert_allclose(run(last_state, *inputs), last_state(*inputs), atol=1e-12)


def test_a_steady_input_is_packed_again_only_when_it_is_another_array():
    x, w, result = np.ones((4, 100)), np.ones((100, 100)), np.empty((4, 100))
    program, _ = build(lambda x, w: [x @ w], x, w, steady=True)
    program.run([], None, x, w, result)
    w *= 2  # which breaks the promise, and so shows what was read
    program.run([], None, x, w, result)
    assert (result == 100).all()
    program.run([], None, x, w.copy(), result)
    assert (result == 200).all()


class Predictor:
    """A layer, its compiled inference, and each way to change its weight."""

    def __init__(self, width):
        self.layer = layer = mg.nn.Linear(width, width)
        self.x, self.weight = rng.standard_normal((4, width), np.float32), layer.weight
        self.optimizer = mg.optim.GD(layer.parameters(), lr=0.1)
        self.predict = mg.jit(mg.no_grad()(lambda x: layer(x)))
        self.kept, self.compiled_step = None, mg.jit(_step(layer, self.optimizer, self.x))

    def check(self):
        for _ in range(3):
            answer = self.predict(self.x).data
            expected = self.x @ self.weight.raw.T + self.layer.bias.raw
            np.testing.assert_allclose(answer, expected, atol=1e-4)

    def by_a_step(self):
        _step(self.layer, self.optimizer, self.x)()

    def by_a_compiled_step(self):
        self.compiled_step()

    def by_fit(self):
        options = {"epochs": 3, "jit": True, "progress": False}
        mg.fit(lambda x: (self.layer(x) ** 2).mean(), self.optimizer, (self.x,), **options)

    def by_writing_data(self):
        self.weight.data[3] += 1

    def by_setting_data(self):
        self.weight.data = self.weight.data + 0.1

    def by_an_array_that_the_user_keeps(self):
        self.kept = self.weight.data[:2] if self.kept is None else self.kept
        self.kept += 1

    def by_an_index(self):
        with mg.no_grad():
            self.weight[2] = self.weight[2] + 1

    def by_loading(self):
        self.layer.load_state_dict({k: x + 0.1 for k, x in self.layer.state_dict().items()})


def _step(layer, optimizer, x):
    def step():
        optimizer.zero_grad()
        (layer(x) ** 2).mean().backward()
        optimizer.step()

    return step


@pytest.mark.parametrize("width", [20, 120])
@pytest.mark.parametrize("way", [name for name in vars(Predictor) if name.startswith("by_")])
def test_kept_weights_never_give_a_stale_answer(way, width):
    predictor = Predictor(width)
    for calls in (0, 0, 0, 0, 2 * CALLS_A_COPY, 0):
        for _ in range(calls):
            predictor.predict(predictor.x)
        predictor.check()
        before = predictor.weight.raw.copy()
        getattr(predictor, way)()
        assert not np.array_equal(before, predictor.weight.raw)
    predictor.check()
    assert "[kept]" in predictor.predict.kernels()


def test_training_by_turns_with_predicting_seldom_has_to_copy_the_weights():
    predictor, copies = Predictor(120), 0
    for _ in range(2 * CALLS_A_COPY):
        predictor.predict(predictor.x)
        address = predictor.weight.raw.ctypes.data
        predictor.by_a_compiled_step()
        copies += predictor.weight.raw.ctypes.data != address
    assert copies < 8
