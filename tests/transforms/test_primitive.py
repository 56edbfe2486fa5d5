"""`mg.primitive` and `mg.detect_anomaly`."""

import math
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import minigrad as mg
from minigrad import Value
from minigrad.ops import registry

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([0.5, 1.0, 2.0])


@mg.primitive(lambda g, out, x: g * out / (x * (1 + out)), elementwise=True)
def lambert(x):
    return special.lambertw(x).real


@mg.primitive(
    lambda g, out, x, y, power: g * power * x ** (power - 1) * y,
    lambda g, out, x, y, power: g * x**power,
)
def scaled_power(x, y, power=2):
    return np.array([math.pow(entry, power) for entry in x]) * y


@mg.primitive(lambda g, out, x, kernel: np.correlate(np.asarray(g), kernel))
def smoothed(x, kernel):
    return np.convolve(x, kernel)


def test_higher_orders():
    assert mg.gradcheck(lambert, X, order=3) and mg.gradcheck(lambert, 1.0, order=3)
    assert mg.gradcheck(scaled_power, X, 1.5, order=2)
    assert mg.gradcheck(lambda x, y: scaled_power(x, y=y, power=3), X, X, order=2)


def test_plain_arguments_give_plain_results():
    assert_array_equal(scaled_power([1, 2], 2, 3), [2, 16])


def test_under_jit():
    def f(x, power):
        return (lambert(x) * scaled_power(x, x, power)).sum()

    for transformed in (mg.grad(f), mg.hessian(f)):
        compiled = mg.jit(transformed)
        for step in (0.0, 1.0, 2.0, 3.0):
            assert_allclose(compiled(X + step, 2 + step), transformed(X + step, 2 + step))
        assert compiled.compiles == 1


def test_a_rule_that_reads_a_changed_variable_is_not_stale_under_jit():
    slope = 1.0
    step = mg.primitive(lambda g, out, x: g * slope)(np.sign)
    compiled = mg.jit(mg.grad(lambda x: step(x).sum()))
    assert [compiled(X)[0] for _ in range(3)] == [1, 1, 1]
    slope = 5.0
    assert compiled(X)[0] == 5


@pytest.mark.parametrize("width", [2, 50])
def test_a_rule_that_needs_real_arrays_still_gives_jacobians(width):
    kernel = np.arange(1.0, width + 1)
    expected = np.transpose([np.convolve(row, kernel) for row in np.eye(3)])
    assert_array_equal(mg.jacobian(smoothed)(X, kernel), expected)


def test_an_elementwise_op_leaks_no_nan():
    assert_array_equal(mg.grad(lambda x: np.where(x > 0, lambert(x), x).sum())(np.zeros(1)), [1])


def test_the_users_code_cannot_change_the_graphs_numbers():
    def rule(g, out, x, scale):
        g *= scale
        return g

    @mg.primitive(rule)
    def scaled(x, scale):
        x *= scale
        return x

    x, scale = Value([1.0, 2.0]), np.array([2.0, 3.0])
    loss = ((scaled(x, scale) + x) * [1, 1]).sum()
    scale[:] = 0
    loss.backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 2], [3, 4])


def test_it_stays_out_of_the_registry_whatever_its_name():
    @mg.primitive(lambda g, out, x: 2 * g)
    def sum(x):
        return 2 * x

    assert_array_equal(mg.jacobian(sum)(X), 2 * np.eye(3))
    assert "lambert" not in registry.OPS and mg.sum(X) == 3.5


@pytest.mark.parametrize(
    "rule, forward, message",
    [
        (lambda g, out, x: g[:, None], np.sin, r"shape \(3, 1\) for an array of shape \(3,\)"),
        (lambda g, out, x: None, np.sin, "returned None"),
        (lambda g, out, x: g, lambda x: None, "must return an array"),
        (lambda g, out, x: g, lambda x: x * Value(1.0), "Value from outside"),
    ],
)
def test_a_faulty_primitive_is_named(rule, forward, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.primitive(rule)(forward)(Value(X)).sum().backward()


def test_a_value_with_no_rule_is_refused():
    with pytest.raises(TypeError, match="no rule"):
        scaled_power(X, 1.0, Value(2.0))


@pytest.mark.parametrize("start", [-1.0, [4.0, -1.0]])
def test_an_anomaly_in_the_forward_pass_names_the_op_and_the_line(start):
    with mg.detect_anomaly(), pytest.raises(mg.AnomalyError) as caught:
        np.exp(np.sqrt(Value(start) * 2))
    assert re.search(
        r"`sqrt` gave NaN in the forward.*test_primitive.py:\d+\n +np.exp\(np", str(caught.value)
    )


@pytest.mark.parametrize("start", [0.0, np.array([4.0, 0.0])])
@pytest.mark.parametrize(
    "run", [lambda f, x: f(Value(x)).backward(), lambda f, x: mg.hessian(f)(x)]
)
def test_an_anomaly_in_the_backward_pass_names_the_forward_line(start, run):
    def f(x):
        root = (x * 2) ** 0.5
        return (root * root).sum()

    with (
        mg.detect_anomaly(),
        pytest.raises(mg.AnomalyError, match=r"`power` gave NaN.*\n +root = "),
    ):
        run(f, start)


def test_overflow_on_the_scalar_path_and_inside_jit_is_seen():
    square = mg.jit(lambda x: x * x)
    for _ in range(3):
        square(Value(1.0))
    with mg.detect_anomaly(), pytest.raises(mg.AnomalyError, match="`multiply` gave inf"):
        square(Value(1e200))
    assert square(Value(1e200)).data == math.inf


def test_nan_in_the_data_is_named_as_such():
    with mg.detect_anomaly(), pytest.raises(mg.AnomalyError, match="data that holds NaN"):
        Value(1.0) * np.array([1.0, np.nan])


def test_masks_and_branches_not_taken_are_no_anomaly():
    def f(x):
        masked = np.where([True, True, False], x, -np.inf)
        return mg.log_softmax(masked)[0] + np.linalg.norm(x) + np.hypot(x, x).sum()

    with mg.detect_anomaly():
        assert_allclose(mg.grad(f)(np.zeros(3)), [0.5, -0.5, 0])
        assert np.isfinite(mg.hessian(f)(np.ones(3))).all()


def test_a_rule_that_takes_its_gradient_out_of_the_graph_gives_no_false_zeros():
    double = mg.primitive(lambda g, out, x: 2 * g.item())(lambda x: 2 * x)
    assert_array_equal(mg.jacobian(lambda x: double(x) * np.ones(99))(1.0), 2)
    with pytest.raises(TypeError, match="cannot be differentiated"):
        mg.jvp(double, 1.0, 1.0)


def test_a_setting_may_be_named_function():
    applied = mg.primitive(lambda g, out, x, function: g)(lambda x, *, function: function(x))
    f = mg.jit(lambda x: applied(x, function=np.sin))
    assert [f(np.float64(i)) for i in range(4)] == list(np.sin(range(4))) and f.compiles == 1


def test_a_traced_setting_reaches_the_function_as_a_real_number():
    compiled = mg.jit(lambda power: scaled_power([2.0], 1.0, power))
    assert [compiled(power)[0] for power in (1.0, 2.0, 3.0, 4.0)] == [2, 4, 8, 16]
    assert compiled.compiles == 1


def test_a_primitive_may_have_several_results_and_one_rule():
    def rule(g, out, x, y):
        return g[0] * y + g[1] * np.cos(x), g[0] * x

    both = mg.primitive(rule, arrays=2)(lambda x, y: (x * y, np.sin(x)))
    x = np.array([0.3, 0.5])
    assert mg.gradcheck(both, x, x + 1, order=2)
    assert_allclose(mg.grad(lambda x: both(x, 2.0)[1].sum())(x), np.cos(x))
    compiled = mg.jit(mg.grad(lambda x: sum(both(x, x)).sum()))
    assert_allclose([compiled(x) for _ in range(4)][-1], 2 * x + np.cos(x))


def test_a_primitive_may_save_values_for_its_rule():
    sine = mg.primitive(lambda g, out, x: g * out[1], saved=1)(lambda x: (np.sin(x), np.cos(x)))
    assert mg.value_and_grad(sine)(0.0) == (0, 1)
    with pytest.raises(TypeError, match="saved value"):
        mg.grad(mg.grad(sine))(0.0)
