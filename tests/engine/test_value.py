"""How a Value behaves."""

import copy
import math
import operator
import pickle
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value

numbers = st.floats(-100, 100)


@given(
    st.lists(st.tuples(numbers, numbers), min_size=1, max_size=20), numbers, numbers, st.booleans()
)
def test_line_gradients_match_the_analytic_ones(points, m, b, averaged):
    x, y = np.array(points).T
    count = len(x) if averaged else 1
    residual = y - (m * x + b)
    expected = np.array([-2 * (x * residual).sum(), -2 * residual.sum()]) / count

    def with_tensors(slope, intercept):
        squares = (y - (slope * x + intercept)) ** 2
        return squares.mean() if averaged else squares.sum()

    def with_scalars(slope, intercept):
        return sum((yi - (slope * xi + intercept)) ** 2 for xi, yi in points) / count

    rounding = 1e-13 * (1 + np.abs(residual).sum()) * 100
    for loss in (with_tensors, with_scalars):
        slope, intercept = Value(m), Value(b)
        loss(slope, intercept).backward()
        assert_allclose([slope.grad, intercept.grad], expected, rtol=0, atol=rounding)
        assert_allclose(mg.grad(loss, (0, 1))(m, b), expected, rtol=0, atol=rounding)


def test_an_op_is_reached_three_ways():
    x = Value([0.5, 1.0])
    for y in (mg.exp(x), x.exp(), np.exp(x)):
        assert_array_equal(mg.gradients(y.sum(), x), np.exp(x.data))
    assert type(mg.exp([0.5])) is np.ndarray


def test_a_scalar_acts_as_a_float_with_numpys_arithmetic():
    x = Value(0.0)
    with np.errstate(all="ignore"):
        y = 1 / x
        assert math.isnan(((x - 1) ** 0.5).data) and (x + 1000).exp().data == math.inf
    y.backward()
    assert (y.data, x.grad) == (math.inf, -math.inf)
    assert type(y.data) is type(x.grad) is type(Value([1.0]).sum().data) is float


@pytest.mark.parametrize(
    "data",
    [
        [1, 0],
        (True, False),
        range(1, -1, -1),
        np.array([1, 0], np.uint8),
        np.array([1, 0], ">f8"),
        np.array([0.0, 7.0, 1.0])[::-2],
        np.array([1, 0.0], object),
        pd.Series([1, 0], index=[5, 3]),
        pd.Series([1, 0], dtype="Int64"),
        pl.Series([1, 0]),
    ],
    ids=lambda data: type(data).__name__,
)
def test_data_as_users_hold_it_becomes_float64(data):
    x = Value(data)
    assert x.dtype == np.float64 and x.tolist() == [1, 0]
    w = Value([2.0, 3.0])
    (w * data + w @ data + mg.where(data, w, 0) + np.dot(w, data)).sum().backward()
    assert_array_equal(w.grad, [6, 0])


def test_float32_stays_float32():
    x, scale = Value(np.ones(2, ">f4")), Value(2.0, dtype=np.float32)
    y = (x * scale * 0.5 + 1).sum()
    y.backward()
    assert y.dtype == x.grad.dtype == scale.grad.dtype == np.float32
    (x * np.ones(2)).sum().backward()
    assert x.grad.dtype == Value(1, dtype=np.float32).grad.dtype == np.float32


@pytest.mark.parametrize(
    "data, named",
    [(np.ones(1, np.float16), "float16"), (["a"], "text"), ([1, None], "None")],
)
def test_other_dtypes_are_refused_by_name(data, named):
    for use in (Value, lambda data: Value(1.0) * data):
        with pytest.raises(TypeError, match=named):
            use(data)


def test_astype_gives_plain_integers_and_refuses_the_rest():
    x = Value([1.5, 0.0])
    assert type(x.astype(int)) is np.ndarray and x.astype(bool).tolist() == [True, False]
    assert Value(2.5).astype(int) == 2
    with pytest.raises(TypeError, match="float16"):
        x.astype(np.float16)
    with pytest.raises(TypeError, match="int32"):
        Value(np.ones(2, np.int32), dtype=np.dtype(np.int32))


def test_a_gradient_starts_at_zero_and_shares_memory_with_nothing():
    a, b, seed = Value([1.0, 2.0]), Value([3.0, 4.0]), np.ones(2)
    assert_array_equal(a.grad, [0, 0])
    total = a + b
    total.backward(seed)
    seed[:] = 5
    kept = a.grad
    a.grad[0] = 7
    assert (a.grad.tolist(), b.grad.tolist(), total.grad.tolist()) == ([7, 1], [1, 1], [1, 1])
    total.sum().backward()
    assert (a.grad.tolist(), kept.tolist()) == ([8, 2], [7, 1])


@pytest.mark.parametrize("start", [1.0, [1.0, 1.0]])
@pytest.mark.parametrize("cleared", [0, None])
def test_a_hand_written_update(start, cleared):
    p = Value(start)
    for _ in range(3):
        (p * p).sum().backward()
        p.data -= 0.1 * p.grad
        p.grad = cleared
    assert_allclose(p.data, 0.512)
    assert np.shape(p.grad) == p.shape


def test_augmented_assignment_makes_a_new_scalar():
    total = first = Value(1.0)
    total += Value(2.0)
    total *= 3
    total %= 5
    assert (first.data, total.data) == (1, 4)


def test_an_update_that_would_train_nothing_raises():
    p = Value(1.0)
    (p * p).backward()
    with pytest.raises(TypeError, match=r"p\.data -="):
        p -= 0.1 * p.grad


def test_setting_data_or_grad_checks_the_shape_and_copies():
    p, numbers = Value([1.0, 2.0]), np.array([3.0, 4.0])
    p.data = p.grad = numbers
    numbers[:] = 0
    assert p.tolist() == p.grad.tolist() == [3, 4]
    with pytest.raises(ValueError, match=r"\(2,\).*\(3,\)"):
        p.data = np.ones(3)


def test_backward_says_what_it_lacks():
    with pytest.raises(ValueError, match="scalar"):
        Value([1.0, 2.0]).backward()
    with pytest.raises(RuntimeError, match="constants"):
        (Value(1.0, requires_grad=False) * 2).backward()


def test_formatting_and_conversion():
    x = Value(2.71828, label="e")
    assert (f"{x:.3f}", repr(x), int(x.detach().floor()), round(x, 1).data) == (
        "2.718",
        "Value(2.71828, label='e')",
        2,
        2.7,
    )
    assert (
        repr(Value([1], dtype="f4").detach()) == "Value([1.], dtype=float32, requires_grad=False)"
    )


def test_values_hash_by_identity_and_compare_by_entry():
    a, b = Value(1.0), Value(1.0)
    assert len({a, b, a}) == 2 and a == b and not a < b
    assert type(Value([1.0, 2.0]) > a) is np.ndarray
    assert a != "a" and a in [None, "a", a]
    assert max(a, Value(3.0)).data == 3


@pytest.mark.parametrize(
    "function",
    [np.argmax, np.argsort, np.isfinite, np.shape, np.ndim, np.count_nonzero, np.where, np.any]
    + [lambda x: np.allclose(x, x), lambda x: np.searchsorted(x, 1), lambda x: x.argmin(axis=0)],
)
def test_functions_with_no_gradient_give_plain_results(function):
    data = np.array([0.0, 2.0, 3.0])
    result = function(Value(data))
    assert type(result) is type(function(data))
    assert_array_equal(result, function(data))


def test_item_assignment_is_differentiable_and_leaves_the_past_alone():
    x, w = Value([1.0, 2.0, 3.0]), Value(5.0)
    y = x * x
    before = (y * y).sum()
    y[0] = w
    y[1:] *= w
    (y.sum() + before).backward()
    assert (y.tolist(), x.grad.tolist(), w.grad) == ([5, 20, 45], [4, 52, 138], 14)


def test_zeros_like_can_be_filled():
    x = Value([1.0, 2.0])
    y = np.zeros_like(x)
    assert type(y) is Value and not y.requires_grad
    y[0], y[1] = x[1] ** 2, 3 * x[0]
    y.sum().backward()
    assert x.grad.tolist() == [3, 4]


@pytest.mark.parametrize(
    "fresh",
    [
        lambda v: v[[0]],
        lambda v: v.flatten(),
        lambda v: np.tile(v, 1),
        lambda v: np.pad(v, 0),
        np.sort,
    ]
    + [lambda v: np.roll(v, 1), lambda v: np.einsum("ij,jk", v, v), lambda v: np.repeat(v, 1)],
)
def test_what_numpy_copies_can_be_assigned_to(fresh):
    v = Value(np.ones((2, 2)))
    result = fresh(v)
    result[0] = 9
    assert result.data.max() == 9 and v.data.max() == 1


def add_into(v):
    array = np.zeros(2)
    array += v


def set_entry(v):
    np.zeros(2)[0] = v[0]


def set_slice(v):
    np.zeros(2)[:] = v


@pytest.mark.parametrize(
    "leave",
    [
        *(np.asarray, np.array, np.fft.hfft, np.nanmedian, np.maximum.accumulate, Value),
        *(add_into, set_entry, set_slice, np.eye(2).dot),
        lambda v: float(v[0]),
        lambda v: math.sqrt(v[0]),
        lambda v: np.array([v, v]),
        lambda v: np.array([v[0], v[1]], float),
        lambda v: np.array([v[0], v[1]]).astype(float),
        lambda v: np.full(2, v[0], float),
        lambda v: np.full_like(v, v[0]),
        lambda v: np.polyfit([0, 1], y=v, deg=1),
        lambda v: np.add.at(np.zeros(2), [0, 1], v),
        lambda v: np.sum(v, out=np.zeros(())),
        lambda v: np.vectorize(math.exp)(v),
        lambda v: pl.Series([1.0, 2.0]) * v,
        lambda v: pl.Series([1.0, 2.0]) - v[0],
        lambda v: pl.Series([1, 2]) * v[0],
        lambda v: int(v[0]),
        lambda v: np.ma.array([3.0, 4.0]) * v,
        lambda v: np.ma.log(v),
        lambda v: np.zeros(2, int).__setitem__(0, v[0]),
        lambda v: pd.DataFrame(np.eye(2)) @ v,
    ],
)
def test_no_gradient_is_dropped_silently(leave):
    with pytest.raises((TypeError, ValueError)):
        leave(Value([1.0, 2.0]))


def test_a_function_with_no_rule_is_named():
    with pytest.raises(
        TypeError, match=r"np\.linalg\.eigvals has no derivative rule.*mg\.primitive"
    ):
        np.linalg.eigvals(Value(np.eye(2)))


def test_with_no_gradient_at_stake_numpy_gets_the_numbers():
    v, total = Value([1.0, 2.0]), np.zeros(2)
    assert np.nansum(v.detach()) == 3 and np.max(v.detach(), initial=5) == 5
    with mg.no_grad():
        total += v
        assert float(v[0]) == 1 and np.asarray(v).tolist() == total.tolist() == [1, 2]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.sum(a=x, axis=0, out=None),
        lambda x: np.mean(x, dtype=np.float64),
        lambda x: x.cumsum(dtype=np.float64),
        lambda x: x.sum(1, keepdims=True),
        lambda x: np.var(x, correction=1),
        lambda x: np.reshape(x, 4, order="C"),
        lambda x: x.astype(np.float64, copy=False),
        lambda x: np.concatenate([x, x], dtype=np.float64),
        lambda x: np.multiply(x, 2, dtype=np.float64),
        lambda x: np.dot(a=x, b=x),
        lambda x: np.flip(m=x),
        lambda x: np.add.reduce(x),
        lambda x: np.maximum.reduce(x, 1),
        lambda x: np.multiply.accumulate(x, axis=1),
        lambda x: np.subtract.outer(x, x[0]),
    ],
)
def test_numpys_rarer_spellings(call):
    data = np.array([[1, 2], [4, 3]], np.float32)
    result = call(Value(data))
    assert result.requires_grad and result.dtype == call(data).dtype
    assert_allclose(result.data, call(data), rtol=1e-6)


@pytest.mark.parametrize(
    "call, named",
    [
        (lambda x: np.max(x, initial=0), "initial="),
        (lambda x: np.sum(x, where=[True, False]), "where="),
        (lambda x: np.reshape(x, 2, order="F"), "order="),
        (lambda x: np.pad(x, 1, "mean"), "'mean'"),
        (lambda x: np.einsum("ij", x), r"shape \(2,\)"),
        (lambda x: np.einsum("i,i", x, np.ones(3)), "share a label"),
        (lambda x: np.einsum("i->j", x), "on the left"),
        (lambda x: np.split(x, 3), "equal division"),
        (lambda x: np.tensordot(x, np.ones(3), 1), "do not fit"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(call, named):
    with pytest.raises((TypeError, ValueError), match=named):
        call(Value([1.0, 2.0]))


def in_place(p, held):
    p.data[:] = 9


def through_an_earlier_handle(p, held):
    held[:] = 9


def by_subtraction(p, held):
    p.data -= 1


def by_a_step(p, held):
    p.grad = 1
    mg.optim.SGD([p], lr=1).step()


@pytest.mark.parametrize("change", [in_place, through_an_earlier_handle, by_subtraction, by_a_step])
def test_backward_uses_the_parameter_that_forward_saw(change):
    p = Value([1.0, 2.0])
    held = p.data
    loss = (p[:] * p).sum()
    change(p, held)
    loss.backward()
    assert p.grad.tolist() == [2, 4] and p.tolist() != [1, 2]


def test_changing_a_results_data_changes_nothing_else():
    x = Value([0.0, 1.0])
    y, row = np.exp(x), x[[0]]
    loss = y.sum()
    y.data[:] = row.data[:] = x.detach().data[:] = 9
    loss.backward()
    assert x.tolist() == [0, 1]
    assert_allclose(x.grad, [1, math.e])


def test_no_grad_as_a_block_and_a_decorator_and_in_one_thread():
    x, seen = Value(1.0), []

    def doubled():
        seen.append((x * 2).requires_grad)

    for quiet in (mg.no_grad(doubled), mg.no_grad()(doubled)):
        quiet()
        quiet()
    with mg.no_grad():
        thread = threading.Thread(target=doubled)
        thread.start()
        thread.join()
    doubled()
    assert seen == [False] * 4 + [True] * 2


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_copy_of_a_leaf_is_its_own_leaf(duplicate):
    x = Value([1.0, 2.0], label="x")
    x.sum().backward()
    twin = duplicate(x)
    twin.data[0] = 5
    twin.sum().backward()
    assert (twin.label, twin.grad.tolist(), x.grad.tolist(), x.tolist()) == (
        "x",
        [2, 2],
        [1, 1],
        [1, 2],
    )


def test_a_copy_inside_a_differentiated_function_keeps_its_gradient():
    assert mg.grad(lambda p: copy.deepcopy(p)["w"] ** 2)({"w": 3.0}) == {"w": 6}


def test_a_column_of_integers_does_not_round_a_value():
    with mg.no_grad(), pytest.raises(TypeError):
        pl.Series([1, 2]) * Value(2.5)


def test_an_assignment_that_numpy_would_pass_to_the_original_raises():
    v = Value(np.eye(2))
    for view in (np.diagonal(v), np.diag(v), np.einsum("ii->i", v), np.einsum("ij->ji", v)):
        with pytest.raises(ValueError, match="view"):
            view[0] = 5.0
    with pytest.raises(ValueError, match=r"v\.data\[i\] = w"):
        v[0, 0].data -= 1
    row = v.detach()[0]
    row.requires_grad = True
    row.data -= 1
    assert (row.tolist(), v.tolist()) == ([0, -1], [[1, 0], [0, 1]])


def test_no_keyword_is_ignored():
    assert np.exp(Value(1.0), dtype=np.float32).dtype == np.float32
    with pytest.raises(TypeError, match="where="):
        np.exp(Value(1.0), where=False)
    with pytest.raises(TypeError, match="each once"):
        mg.sum(Value(np.eye(2)), 0, axis=1)


@pytest.mark.parametrize(
    "habit, remedy",
    [
        (lambda v: v.sum(dim=0), "axis="),
        (lambda v: v.mean(0, keepdim=True), "keepdims="),
        (lambda v: v.argmax(dim=1), "axis="),
        (lambda v: v.std(unbiased=True), "ddof=1"),
        (lambda v: mg.softmax(v, dim=-1), "axis="),
        (lambda v: mg.stack([v, v], dim=1), "axis="),
        (lambda v: v.view(-1), "reshape"),
        (lambda v: v.permute(2, 0, 1), "transpose"),
        (lambda v: v.unsqueeze(0), "expand_dims"),
        (lambda v: v.detach().numpy(), r"v\.data"),
        (lambda v: v.transpose(-2, -1), r"swapaxes\(-2, -1\)"),
        (lambda v: v.flatten(1), "reshape"),
        (lambda v: v.sum().backward(create_graph=True), "mg.gradients"),
        (lambda v: mg.cat([v, v]), "concatenate"),
        (lambda v: mg.nn.Linear(1, 1).to("cpu"), "only the CPU"),
    ],
)
def test_pytorchs_spellings_name_ours(habit, remedy):
    with pytest.raises((TypeError, ValueError, AttributeError), match=remedy):
        habit(Value(np.ones((2, 2, 2))))


def test_a_slice_keeps_the_bounds_that_forward_saw():
    v, start = Value([1.0, 2.0, 3.0]), np.array(0)
    total = v[start:2].sum()
    start += 1
    total.backward()
    assert v.grad.tolist() == [1, 1, 0]


def test_no_grad_refuses_to_decorate_an_async_function():
    async def later():
        pass

    with pytest.raises(TypeError, match="inside"):
        mg.no_grad(later)


def test_an_array_of_values_is_an_operand():
    a, w = Value(2.0), Value([1.0, 10.0])
    both = np.empty(2, object)
    both[:1].fill(a), both[1:].fill(a)
    (w * both).sum().backward()
    assert (a.grad, w.grad.tolist()) == (11, [2, 2])


@pytest.mark.parametrize("x", [Value(3.0), Value([3.0])])
@pytest.mark.parametrize("power", [operator.xor, operator.ixor, lambda x, n: n ^ x])
def test_a_caret_is_no_power(x, power):
    with pytest.raises(TypeError, match=r"write `x \*\* 2`"):
        power(x, 2)


def test_a_label_by_position_is_answered():
    with pytest.raises(TypeError, match='write label="a"'):
        Value(2.0, "a")
