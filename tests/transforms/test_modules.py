"""Derivatives by a module, `stop_gradient`, `has_aux`, and a trained net in SciPy's hands."""

import threading

import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose
from scipy import optimize

import minigrad as mg
from minigrad import Value, nn

X = np.random.default_rng(0).normal(size=(4, 2))


class Tied(nn.Module):
    def __init__(self):
        self.first, self.second = nn.Linear(2, 2).double(), nn.Linear(2, 2).double()
        self.second.weight = self.first.weight
        self.first.bias.requires_grad = False
        self.scales = [Value(1.5)]

    def forward(self, x):
        return self.scales[0] * self.second(mg.tanh(self.first(x)))


def loss(model, x=X):
    return (model(x) ** 2).sum() + sum((p**2).sum() for p in model.parameters())


def by_backward(result, model):
    model.zero_grad()
    result.backward()
    return {name: p.grad for name, p in model.named_parameters() if p.requires_grad}


def assert_same(found, expected):
    assert list(found) == list(expected)
    for name in expected:
        assert_allclose(found[name].data, expected[name], rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit, mg.no_grad])
def test_a_module_gives_a_dict_and_keeps_its_grads(wrap):
    model, both = Tied(), wrap(mg.value_and_grad(loss))
    for _ in range(4):
        expected = by_backward(loss(model), model)
        model.first.weight.grad = 7.0
        value, grads = both(model)
        assert list(grads) == ["scales.0", "first.weight", "second.bias"]
        assert_same(grads, expected)
        assert value.item() == pytest.approx(loss(model).item())
        assert (model.first.weight.grad == 7).all()
        model.first.weight.data -= 0.01 * grads["first.weight"].data


def test_modules_in_a_nest():
    a, b = Tied(), Tied()
    grads, slope = mg.grad(lambda p: p[1] * loss(p[0]["b"], p[0]["a"](X)))(({"a": a, "b": b}, 1.0))
    assert_same(grads["a"], by_backward(loss(b, a(X)), a))
    assert_same(grads["b"], by_backward(loss(b, a(X)), b))
    assert slope.item() == pytest.approx(loss(b, a(X)).item())


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_derivatives_by_a_module_nest(wrap):
    def penalty(model):
        return sum((g**2).sum() for g in mg.grad(loss)(model).values()) / 2

    model, second = Tied(), wrap(mg.grad(penalty))
    assert mg.gradcheck(penalty, model)
    expected, first = by_backward(penalty(model), model), by_backward(loss(model), model)
    for _ in range(3):
        assert_same(second(model), expected)
    assert_same(mg.hvp(loss, model, first), expected)
    change = mg.jvp(loss, model, first)[1]
    assert change.item() == pytest.approx(2 * penalty(model).item())
    assert mg.jacobian(lambda m: m(X))(model)["first.weight"].shape == (4, 2, 2, 2)


def test_a_gradient_for_each_row_and_for_each_net():
    nets = [Tied() for _ in X]
    rows = mg.vmap(mg.grad(loss), in_axes=(None, 0))(nets[0], X)
    each = mg.vmap(mg.grad(loss))(nn.stack(nets), X)
    for i, net in enumerate(nets):
        assert_same({k: g[i] for k, g in rows.items()}, by_backward(loss(nets[0], X[i]), nets[0]))
        assert_same({k: g[i] for k, g in each.items()}, by_backward(loss(net, X[i]), net))


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_a_call_changes_the_module_as_a_plain_one_does(wrap):
    class Counting(nn.Module):
        def __init__(self):
            self.norm, self.calls, self.lock = nn.BatchNorm1d(2).double(), 0, threading.Lock()

        def forward(self, x):
            self.calls += 1
            return self.norm(x)

    ours, plain, slope = Counting(), Counting(), wrap(mg.grad(loss))
    for _ in range(4):
        assert_same(slope(ours), by_backward(loss(plain), plain))
    assert ours.calls == 4
    assert_allclose(ours.norm.running_mean.data, plain.norm.running_mean.data)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.vmap(f, in_axes=(None, 0))])
def test_a_use_that_goes_round_the_argument_raises(wrap):
    model = Tied()
    with pytest.raises(ValueError, match="stop_gradient"):
        wrap(mg.grad(lambda m, x: (m(x) * model(x)).sum()))(model, X)
    grads = mg.grad(lambda m: (m(X) * mg.stop_gradient(model)(X)).sum())(model)
    assert_same(grads, by_backward((model(X) * model(X).data).sum(), model))


def held(x):
    constant = mg.stop_gradient({"a": [x, 2], "name": "n"})["a"]
    return np.sum(x**2 * constant[0] * constant[1])


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
@pytest.mark.parametrize(
    "f, expected",
    [
        (held, 2 * (X**3).sum()),
        (mg.grad(held), 4 * X**2),
        (mg.vmap(mg.grad(held)), 4 * X**2),
        (mg.grad(lambda x: mg.vmap(held)(x).sum()), 4 * X**2),
        (mg.grad(lambda x: mg.grad(held)(x).sum()), 4 * X),
        (mg.grad(lambda x: mg.vmap(mg.grad(held))(x).sum()), 4 * X),
        (mg.grad(lambda x: mg.scan(lambda c, row: (c + held(row), c), 0.0, x)[0]), 4 * X**2),
        (
            mg.grad(lambda x: mg.scan(lambda c, x: (c + held(x), c), 0.0, x[:, 0])[0]),
            4 * X**2 * [1, 0],
        ),
        (lambda x: mg.jvp(held, x, np.ones((4, 2)))[1], 4 * (X**2).sum()),
    ],
)
def test_stop_gradient_at_every_level(f, expected, wrap):
    f = wrap(f)
    for _ in range(3):
        assert_allclose(f(X), expected)


def test_stop_gradient_of_plain_things():
    assert mg.stop_gradient([1, (2.0, None)]) == [1, (2.0, None)]
    column = pd.Series([1.0, 2.0, 4.0])
    slope = mg.grad(lambda w: w * mg.stop_gradient(w * column).std())(1.0)
    assert slope == pytest.approx(column.std())
    with pytest.raises(TypeError, match="inside a function"):
        mg.stop_gradient(held)


def test_has_aux():
    def f(x):
        return x**3, {"next": x + 1}

    aux = {"next": 3.0}
    assert mg.jvp(f, 2.0, 1.0, has_aux=True) == (8, 12, aux)
    assert mg.jacobian(f, has_aux=True)(2.0) == (12, aux)
    assert mg.hessian(f, has_aux=True)(2.0) == (12, aux)
    result, pull_back, extra = mg.vjp(f, 2.0, has_aux=True)
    assert (result, pull_back(1.0), extra) == (8, (12,), aux)


@pytest.mark.parametrize(
    "method", ["BFGS", "L-BFGS-B", "CG", "SLSQP", "TNC", "trust-exact", "trust-constr", "Newton-CG"]
)
def test_scipy_minimizes_over_the_input_of_a_net(method):
    model, best = nn.Linear(2, 2), np.array([0.3, -0.2])
    model.weight.data = [[2, 1], [0, 1]]
    target = model(best).data

    def f(x):
        return ((model(x) - target) ** 2).sum()

    second = {"hess": mg.hessian(f)} if method.startswith(("trust", "Newton")) else {}
    with pytest.raises((TypeError, ValueError)) as caught:
        optimize.minimize(f, np.zeros(2), jac=mg.grad(f), method=method, **second)
    assert "requires_grad_" in str(
        caught.value.__cause__ or caught.value
    )  # SciPy puts its own over ours
    with mg.no_grad():
        found = optimize.minimize(f, np.zeros(2), jac=mg.grad(f), method=method, **second)
    assert_allclose(found.x, best, atol=1e-3)
    model.requires_grad_(False)
    found = optimize.minimize(f, np.zeros(2), jac=mg.grad(f), method=method, **second)
    assert type(found.x) is np.ndarray
    assert_allclose(found.x, best, atol=1e-3)


def test_least_squares_over_the_input_of_a_net():
    model = nn.Linear(2, 2)
    model.weight.data = [[2, 1], [0, 1]]
    is_old = np.lib.NumpyVersion(scipy.__version__) < "1.16.0"  # and refuses a Value by itself
    with pytest.raises(TypeError, match="requires_grad_" + "|not understood" * is_old):
        optimize.least_squares(model, np.zeros(2), jac=mg.jacobian(model))
    frozen = mg.stop_gradient(model)
    found = optimize.least_squares(frozen, np.zeros(2), jac=mg.jacobian(frozen))
    assert_allclose(found.x, np.linalg.solve(model.weight.data, -model.bias.data), atol=1e-5)
    assert model.weight.requires_grad


def test_fit_with_a_penalty_on_the_gradient():
    def trained_with(gradients):
        mg.seed(0)
        model = Tied()

        def penalized(x):
            return loss(model, x) + sum((g**2).sum() for g in gradients(model, x))

        optimizer = mg.optim.Adam(model.parameters(), lr=0.01)
        mg.fit(penalized, optimizer, data=(X,), epochs=20)
        return model.first.weight.data

    def free(model):
        return [p for p in model.parameters() if p.requires_grad]

    assert_allclose(
        trained_with(lambda model, x: mg.grad(loss)(model, x).values()),
        trained_with(lambda model, x: mg.gradients(loss(model, x), free(model), create_graph=True)),
    )


def test_gradcheck_takes_the_grad_of_a_module_as_analytic():
    def f(model):
        return (model(np.ones((3, 2))) ** 2).mean()

    assert mg.gradcheck(f, nn.Linear(2, 2), analytic=mg.grad(f))


def test_a_view_of_a_parameter_that_a_module_holds_is_not_taken_for_a_constant():
    model = nn.Linear(2, 1)
    model.tied = model.weight.T
    with pytest.raises(ValueError, match="not through its argument"):
        mg.grad(lambda model: (model.weight @ model.tied).sum())(model)
    assert mg.grad(lambda model: model.weight.sum())(model)["weight"].tolist() == [[1, 1]]
