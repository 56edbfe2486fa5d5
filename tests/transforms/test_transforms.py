"""`grad` and its kin."""

import collections
import functools
import math
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize

import minigrad as mg
from minigrad import Value
from minigrad.transforms import tape

X = np.array([-1.2, 1.0, 0.5, 2.0])


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def slope_along(f, x):
    return mg.jvp(f, x, 1.0)[1]


DERIVATIVES = [
    mg.grad,
    mg.jacobian,
    lambda f: functools.partial(slope_along, f),
    lambda f: lambda x: mg.vjp(f, x)[1](1.0)[0],
    lambda f: lambda x: mg.value_and_grad(f)(x)[1],
]


def test_rosenbrock_matches_scipys_derivatives():
    assert_allclose(mg.grad(rosenbrock)(X), optimize.rosen_der(X))
    assert_allclose(mg.hessian(rosenbrock)(X), optimize.rosen_hess(X))
    assert_allclose(mg.hvp(rosenbrock, X, X[::-1]), optimize.rosen_hess_prod(X, X[::-1]))


def test_scipy_takes_them_as_written():
    found = optimize.minimize(mg.value_and_grad(rosenbrock), X[:2], jac=True)
    assert_allclose(found.x, 1, atol=1e-4)
    for second in (
        {"hess": mg.hessian(rosenbrock)},
        {"hessp": functools.partial(mg.hvp, rosenbrock)},
    ):
        found = optimize.minimize(
            rosenbrock, X[:2], method="trust-ncg", jac=mg.grad(rosenbrock), **second
        )
        assert_allclose(found.x, 1, atol=1e-3)

    t = np.linspace(0, 3, 100)

    def residuals(p):
        return p[0] * np.exp(-p[1] * t) - 2 * np.exp(-0.7 * t)

    assert_allclose(
        optimize.least_squares(residuals, [1, 1], jac=mg.jacobian(residuals)).x, [2, 0.7]
    )


def test_arguments_of_any_nesting_and_type():
    Point = collections.namedtuple("Point", "x y")

    def f(p, scale, power=1):
        return scale * (p["point"].x * p["list"][0][0] + (p["point"].y ** power).sum())

    p = {"point": Point(2, pd.Series([1, 2])), "list": [(np.float32(3),), 7.0]}
    by_p, by_scale = mg.grad(f, (0, -1))(p, 2, power=2)
    assert type(by_p["point"]) is Point and type(by_p["point"].x) is float
    assert (by_p["point"].x, by_p["point"].y.tolist(), by_scale) == (6, [4, 8], 11)
    assert by_p["list"] == [(4,), 0] and by_p["list"][0][0].dtype == np.float32


def test_jacobians_of_nested_results():
    jacobian = mg.jacobian(lambda p: {"y": p["w"] * p["b"], "z": [p["b"] ** 2, 5]})
    result = jacobian({"w": np.array([1.0, 2.0]), "b": 3.0})
    assert_array_equal(result["y"]["w"], 3 * np.eye(2))
    assert_array_equal(result["y"]["b"], [1, 2])
    assert [(part["w"].tolist(), part["b"]) for part in result["z"]] == [([0, 0], 6), ([0, 0], 0)]
    assert mg.hessian(lambda x, y: x * x * y, (0, 1))(2.0, 3.0) == ((6, 4), (4, 0))


def test_results_are_fresh_and_arguments_untouched():
    def f(x, y):
        x[0] = 0
        return (x + y).sum()

    x = np.ones(2)
    by_x, by_y = mg.grad(f, (0, 1))(x, x.copy())
    by_y += 1
    assert (x.tolist(), by_x.tolist(), by_y.tolist()) == ([1, 1], [0, 1], [2, 2])
    y, pull_back = mg.vjp(np.exp, x)
    y[:] = x[:] = 0
    assert_allclose(pull_back([1, 1])[0], math.e)


def _shifts(a, b):
    a += 1
    return (a * b).sum()


@pytest.mark.parametrize("wrap", [np.array, lambda x: Value(x) * 1], ids=["array", "Value"])
@pytest.mark.parametrize(
    "transform",
    [
        mg.grad,
        lambda f: mg.grad(f, 1),
        lambda f: mg.jacobian(f, (0, 1)),
        lambda f: lambda a, b: mg.grad(lambda p: f(*p))([a, b]),
        lambda f: lambda a, b: mg.grad(lambda a, rest: f(a, rest["b"]))(a, rest={"b": b}),
        mg.vmap,
        lambda f: mg.vmap(f, (0, None)),
        lambda f: mg.vmap(f, (None, 0)),
    ],
)
def test_a_write_that_another_argument_would_see_raises(transform, wrap):
    for second in (lambda x: x[0], lambda x: x[0][::-1]):
        x = wrap(np.arange(8.0).reshape(2, 2, 2))
        with pytest.raises(ValueError, match="shares its numbers with another"):
            transform(_shifts)(x[0], second(x))
    transform(_shifts)(x[0], x[1])  # two rows of one array share nothing
    transform(lambda a, b: _shifts(a.copy(), b))(x, x)


@pytest.mark.parametrize("argnums", [0, 1])
def test_a_write_raises_whatever_owns_the_shared_memory(argnums, tmp_path):
    x, buffer = np.ones(4), bytearray(32)
    on_disk = np.memmap(tmp_path / "numbers", float, "w+", shape=4)
    for a, b in [
        (x, np.lib.stride_tricks.sliding_window_view(x, 4)),
        (on_disk, on_disk[::-1]),
        (np.frombuffer(buffer), np.frombuffer(buffer)),
    ]:
        with pytest.raises(ValueError, match="shares its numbers with another"):
            mg.grad(_shifts, argnums)(a, b)
    mg.grad(_shifts, argnums)(on_disk[:2], on_disk[2:])


def test_an_argument_with_no_axes_is_an_array_too():
    x = np.array(3.0)
    assert mg.value_and_grad(lambda a: _shifts(a, a))(x) == (16, 8)
    with pytest.raises(ValueError, match="shares its numbers with another"):
        mg.grad(_shifts)(x, x)


def test_a_compiled_call_with_one_array_twice_raises_too():
    compiled = mg.jit(mg.grad(_shifts))
    for _ in range(4):
        assert_array_equal(compiled(X, X + 1), X + 1)
    with pytest.raises(ValueError, match="shares its numbers with another"):
        compiled(X, X)
    with pytest.raises(ValueError, match="shares its numbers with another"):
        mg.vmap(lambda row: mg.grad(_shifts)(row, row))(np.eye(2))


def test_an_argument_that_is_not_differentiated_may_hold_itself():
    settings = {"scale": 2.0}
    settings["all"] = settings
    assert mg.grad(lambda x, settings: x * settings["all"]["scale"])(1.0, settings) == 2


def test_a_constant_function_has_zero_derivatives():
    for derivative in DERIVATIVES:
        assert derivative(lambda x: 3)(1.0) == 0 and derivative(lambda x: x)(1.0) == 1
    assert_array_equal(mg.hessian(np.sum)(X), np.zeros((4, 4)))
    assert_array_equal(mg.jacobian(lambda x: np.ones(99))(X), np.zeros((99, 4)))


def test_any_order():
    f = np.sin
    for order, derivative in enumerate(DERIVATIVES + DERIVATIVES[::-2], 1):
        f = derivative(f)
        assert type(f(0.3)) is float and f(0.3) == pytest.approx(
            math.sin(0.3 + order * math.pi / 2)
        )


@pytest.mark.parametrize("outer", DERIVATIVES)
@pytest.mark.parametrize("inner", DERIVATIVES)
def test_levels_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(1.0))(1.0) == 1
    assert outer(lambda x: x * inner(lambda y: x * y)(x))(3.0) == 6
    assert outer(lambda x: inner(lambda y: x * y * y)(x * x))(2.0) == 24


def test_a_value_from_outside_makes_the_result_a_value_and_keeps_its_grad():
    w = Value(3.0)
    inner = w * 1
    value, slope = mg.value_and_grad(lambda x: inner * x * x)(2.0)
    assert (value.data, slope.data, w.grad, inner.grad) == (12, 12, 0, 0)
    (value + slope).backward()
    assert w.grad == 8
    assert mg.gradients(mg.grad(lambda x: x**3)(w), w) == 18
    assert mg.gradients(mg.jvp(np.square, 2.0, w)[1], w) == 4
    assert mg.gradients(mg.vjp(np.square, 2.0)[1](w)[0], w) == 4
    assert mg.gradients(mg.jacobian(lambda x: w * x * np.ones(99))(1.0).sum(), w) == 99


def test_a_value_made_inside_is_not_from_outside():
    assert type(mg.grad(lambda x: Value(2.0) * x)(1.0)) is float


@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_under_no_grad(derivative):
    w = Value(2.0)
    with mg.no_grad():
        assert derivative(derivative(lambda x: x**3))(2.0) == 12
        slope = derivative(lambda x: w * x * x)(3.0)
        by_a_value = derivative(lambda x: w * x * x)(Value(3.0))
        assert not (w * 2).requires_grad
    assert slope == 12 and type(slope) is float
    assert by_a_value.data == 12 and not by_a_value.requires_grad


def test_auxiliary_results():
    (value, aux), slope = mg.value_and_grad(
        lambda x: (x * x, {"y": x + 1, "n": "a"}), has_aux=True
    )(3.0)
    assert (value, aux, slope) == (9, {"y": 4, "n": "a"}, 6) and type(aux["y"]) is float


def test_gradients_on_a_graph():
    x, unused = Value([1.0, 2.0]), Value(1.0)
    square = x * x
    by_x, by_square, by_unused = mg.gradients((square * x).sum(), [x, square, unused])
    assert (by_x.tolist(), by_square.tolist(), by_unused) == ([3, 12], [1, 2], 0)
    assert not x.grad.any() and not square.grad.any()

    y, seen = x * x, []
    for _ in range(4):
        y = mg.gradients(y.sum(), x, create_graph=True)
        seen.append(y.tolist())
    assert seen == [[2, 4], [2, 2], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: mg.grad(np.sin)(X), r"shape \(4,\)"),
        (lambda: mg.grad(lambda x: (x, x))(1.0), "has_aux"),
        (lambda: mg.grad(lambda x: None)(1.0), "returned None"),
        (lambda: mg.grad(lambda x: x)(x=1.0), "by position"),
        (lambda: mg.grad(np.add, (0, 0))(1.0, 2.0), "twice"),
        (lambda: mg.grad(np.sin)("1"), "text"),
        (lambda: mg.grad(Value(1.0)), "expected a function"),
        (lambda: mg.jvp(np.sin, X, np.ones(3)), r"tangent must have shape \(4,\)"),
        (lambda: mg.jvp(np.add, (1.0, 2.0), (1.0,)), "2 items"),
        (lambda: mg.vjp(np.sin, X)[1](1.0), r"cotangent must have shape \(4,\)"),
        (lambda: mg.gradients(Value(X), Value(X)), "scalar"),
        (lambda: mg.gradients(Value(1.0), Value(1.0).detach()), "constant"),
        (lambda: mg.gradients(Value(1.0).detach(), Value(1.0)), "no graph"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        call()


@pytest.mark.parametrize("inputs, outputs", [(2, 5000), (5000, 2)])
def test_a_jacobian_takes_the_cheaper_direction_in_one_pass(inputs, outputs, monkeypatch):
    passes = []
    for name in ("backpropagate", "push_forward"):
        run = getattr(tape, name)
        monkeypatch.setattr(tape, name, lambda *args, f=run: passes.append(f.__name__) or f(*args))
    matrix = np.random.default_rng(0).normal(size=(outputs, inputs))
    assert_allclose(mg.jacobian(lambda x: np.sin(matrix @ x))(np.zeros(inputs)), matrix)
    assert passes == ["push_forward" if inputs < outputs else "backpropagate"]


def test_a_jacobians_memory_is_bounded():
    x = np.linspace(0, 1, 300)
    tracemalloc.start()
    result = mg.jacobian(lambda x: np.sin(x[:, None] * x).sum(1))(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    slopes = np.cos(np.outer(x, x))
    assert_allclose(result, slopes * x[:, None] + np.diag(slopes @ x))
    assert peak < 8 * 300**3 / 2  # half of one gradient for all the rows at once


@pytest.mark.parametrize(
    "transformed",
    [
        mg.grad(rosenbrock),
        mg.hessian(rosenbrock),
        mg.jacobian(lambda x: np.tanh(np.outer(x, np.arange(30))).ravel()),
        lambda x: mg.hvp(rosenbrock, x, x * x),
        lambda x: mg.jvp(np.cumprod, x, x * x)[1],
        lambda x: mg.grad(mg.grad(lambda t: np.exp(t * x).sum()))(x[0]),
    ],
)
def test_they_compile(transformed):
    compiled = mg.jit(transformed)
    for shift in range(4):
        assert_allclose(compiled(X + shift), transformed(X + shift), rtol=1e-12, atol=1e-12)
    assert compiled.compiles == 1


def test_a_float_argument_compiles_once():
    compiled = mg.jit(mg.value_and_grad(lambda x: x**3))
    assert [compiled(x) for x in (1.0, 2.0, 3.0, 4.0)] == [(1, 3), (8, 12), (27, 27), (64, 48)]
    assert compiled.compiles == 1


def test_a_compiled_function_can_be_differentiated():
    compiled = mg.jit(rosenbrock)
    for _ in range(3):
        compiled(X)
        assert_allclose(mg.hessian(compiled)(X), optimize.rosen_hess(X))


@pytest.mark.parametrize("compile_", [lambda f: f, mg.jit], ids=["eager", "compiled"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_large_jacobians_that_are_mostly_zeros(compile_):
    def f(x, order):
        return np.where(x >= 0, np.sqrt(x), 3 * x) + x[order] + (x * x).mean()

    hessian, jacobian = compile_(mg.hessian(rosenbrock)), compile_(mg.jacobian(f))
    for seed in range(3):
        rng = np.random.default_rng(seed)
        x, order = rng.normal(size=400), rng.integers(400, size=400)
        x[seed] = 0
        assert_allclose(hessian(x), optimize.rosen_hess(x), atol=1e-9)
        expected = np.diag(np.where(x >= 0, 0.5 / np.sqrt(x), 3)) + np.eye(400)[order] + x / 200
        assert_allclose(jacobian(x, order), expected)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_the_jacobian_of_dense_layers(wrap):
    rng = np.random.default_rng(0)
    a, b, x = rng.normal(size=(50, 60)) / 8, rng.normal(size=(50, 40)) / 8, rng.normal(size=60)
    hidden = np.tanh(a @ x)
    expected = (1 - np.tanh(hidden @ b) ** 2)[:, None] * b.T @ ((1 - hidden**2)[:, None] * a)
    jacobian = wrap(mg.jacobian(lambda x: np.tanh(np.tanh(a @ x) @ b)))
    for _ in range(3):
        np.testing.assert_allclose(jacobian(x), expected, atol=1e-14)


def test_jvp_takes_a_list_of_arguments_as_jax_does():
    x, t = np.array([1.0, 2.0]), np.array([1.0, 10.0])
    assert_allclose(mg.jvp(lambda x: x * 2, [x], [t]), [2 * x, 2 * t], strict=True)
    assert_allclose(mg.jvp(np.multiply, [x, x], [t, 0 * t])[1], x * t)
    assert_allclose(mg.hvp(lambda x: (x**3).sum(), [x], [t]), [6 * x * t])
    assert mg.jvp(lambda pair: pair[0] * pair[1], [2.0, 3.0], [1.0, 0.0]) == (6, 3)


@pytest.mark.parametrize(
    "derivative",
    [
        mg.grad,
        mg.value_and_grad,
        mg.hessian,
        lambda f: lambda params: mg.vjp(f, params),
        lambda f: lambda params: mg.vmap(lambda c: mg.grad(lambda p: c * f(p))(params))(np.ones(2)),
    ],
)
@pytest.mark.parametrize("penalty", [lambda params: 0, lambda params: (params[0] ** 2).sum()])
def test_a_parameter_that_is_reached_past_its_argument_raises(derivative, penalty):
    layer, own = mg.nn.Linear(2, 1), [Value([1.0, 2.0])]
    for params, loss in (layer.parameters(), lambda: layer([1, 2])), (own, lambda: own[0] ** 2):
        with pytest.raises(ValueError, match=r"mg\.gradients"):
            derivative(lambda params, loss=loss: loss().sum() + penalty(params))(params)


def test_so_does_a_function_that_ignores_its_argument_for_the_original():
    w = Value(3.0)
    hidden = w * 2
    loss = hidden**2
    for f, x in (lambda _: w * w, w), (lambda _: hidden**2, hidden), (lambda _: loss, w):
        with pytest.raises(ValueError, match=r"mg\.gradients"):
            mg.grad(f)(x)


def test_a_partial_derivative_at_a_parameter_is_still_one():
    w = Value(3.0)
    assert mg.grad(lambda x: x * w)(w).data == 3
    assert mg.grad(lambda a, b: a[0] * b[0])([w], [w])[0].data == 3
    assert mg.grad(lambda a: a[0] * w)([w.copy()])[0].data == 3
    assert mg.grad(lambda x: x * mg.grad(lambda y: x * x + y)(x))(w).data == 1
    assert mg.hessian(lambda p: 2 * p[0])([w])[0][0].data == 0
