"""The properties that every op must have, over the samples in tests/ops/samples.py."""

import ast
import inspect
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value
from minigrad.core.arrays import copied
from minigrad.core.trees import leaves, mapped
from minigrad.ops import registry
from minigrad.transforms import sparse, tape
from minigrad.transforms.batching import Batched
from tests.ops.samples import SAMPLES, sweep

every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=repr)
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
TOLERANCE = {np.float32: {"rtol": 2e-4, "atol": 2e-5}, np.float64: {"rtol": 1e-11, "atol": 1e-12}}


def swept(one_in, samples=SAMPLES):
    return pytest.mark.parametrize("sample", sweep(samples, one_in), ids=repr)


def scalar_of(sample):
    """The sample, reduced to a number in a way that has second derivatives."""

    def f(*args):
        total = 0
        for y in leaves(sample.call(*args)):
            weights = np.cos(np.arange(y.size, dtype=y.dtype)).reshape(y.shape)
            total = total + (weights * np.sin(y / 4)).sum()
        return total

    return f


def gradient_of(sample):
    return mg.grad(scalar_of(sample), range(len(sample.shapes)))


def differences(f, args, step=1e-6):
    """Central differences, written out here so that they owe nothing to the library."""
    for position, x in enumerate(args):
        for index in np.ndindex(x.shape):
            ends = []
            for sign in (1, -1):
                moved = [arg.copy() for arg in args]
                moved[position][index] += sign * step
                ends.append(flat(f(*moved)))
            yield (ends[0] - ends[1]) / (2 * step)


def flat(tree):
    return np.concatenate([np.ravel(x) for x in leaves(tree)])


def test_the_samples_reach_everything_in_the_registry(monkeypatch):
    functions = {*registry.FUNCTIONS.values(), *registry.FROM_NUMPY.values()}
    bodies = {inspect.unwrap(function).__code__ for function in functions}
    bodies |= {inspect.unwrap(op.forward).__code__ for op in registry.OPS.values()}
    reached = set()
    sys.setprofile(lambda frame, event, arg: reached.add(frame.f_code))
    try:
        for sample in SAMPLES:
            mg.hessian(scalar_of(sample))(*sample.arguments())
    finally:
        sys.setprofile(None)
    reached.add(registry.OPS["namesake"].forward.__code__)  # it needs a NaN: see test_accuracy.py
    assert not [code.co_name for code in bodies - reached]


def test_every_public_op_is_exported_where_a_type_checker_sees_it():
    imports = ast.parse(inspect.getsource(mg.ops)).body
    imports = [x for x in imports if isinstance(x, ast.ImportFrom) and x.module]
    assert sorted(name.name for x in imports for name in x.names) == sorted(registry.FUNCTIONS)
    assert all(getattr(mg, name) is function for name, function in registry.FUNCTIONS.items())


@every_sample
@both_dtypes
def test_the_value_is_numpys(sample, dtype):
    args = sample.arguments(dtype)
    expected = leaves((sample.reference or sample.call)(*args))
    results = leaves(sample.call(*map(Value, args)))
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected):
        assert isinstance(result, Value) and result.requires_grad
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        assert_allclose(result.data, wanted, **TOLERANCE[dtype])


@every_sample
def test_first_derivatives_match_finite_differences(sample):
    args = sample.arguments()
    values = [Value(arg) for arg in args]
    scalar_of(sample)(*values).backward()
    assert [np.shape(value.grad) for value in values] == [arg.shape for arg in args]
    expected = np.ravel(list(differences(scalar_of(sample), args)))
    assert_allclose(flat([value.grad for value in values]), expected, rtol=1e-6, atol=1e-8)


@swept(4)
def test_second_derivatives_match_finite_differences(sample):
    args = sample.arguments()
    size = sum(arg.size for arg in args)
    expected = np.reshape(list(differences(gradient_of(sample), args)), (size, size))
    blocks = mg.hessian(scalar_of(sample), range(len(args)))(*args)
    hessian = np.block(
        [
            [np.reshape(b, (x.size, y.size)) for b, y in zip(row, args)]
            for row, x in zip(blocks, args)
        ]
    )
    assert_allclose(hessian, expected, rtol=1e-5, atol=1e-7)

    direction = sample.arguments(seed=1)
    product = mg.hvp(scalar_of(sample), tuple(args), tuple(direction))
    assert_allclose(flat(product), hessian @ flat(direction), rtol=1e-9, atol=1e-11)


@swept(5)
def test_jacobians_by_rows_and_by_columns_agree_with_finite_differences(sample):
    args = sample.arguments()
    columns = list(differences(sample.call, args))

    def f(*args, copies=1):
        return np.tile(np.concatenate(leaves(sample.call(*args)), None), copies)

    size = len(f(*args))
    expected = np.reshape(columns, (len(columns), size)).T
    for copies in (1, 64):  # many results make it work by columns
        blocks = mg.jacobian(f, range(len(args)))(*args, copies=copies)
        matrix = np.hstack([b[:size].reshape(size, x.size) for b, x in zip(blocks, args)])
        assert_allclose(matrix, expected, rtol=1e-6, atol=1e-7)
    direction = sample.arguments(seed=1)
    change = mg.jvp(sample.call, tuple(args), tuple(direction))[1]
    assert_allclose(flat(change), matrix @ flat(direction), rtol=1e-9, atol=1e-11)


@swept(7)
def test_following_unused_entries_changes_no_finite_derivative(sample):
    def f(*args):  # elementwise ops on both sides, for the masks to come from and go to
        return np.sin(np.concatenate(leaves(sample.call(*(x * 1 for x in args))), None))[::2]

    args, jacobian = sample.arguments(), mg.jacobian(f, range(len(sample.shapes)))
    with mg.detect_anomaly():  # which always follows them
        followed = jacobian(*args)
    assert_array_equal(flat(followed), flat(jacobian(*args)))


@swept(11)
def test_sparse_rows_give_the_same_derivatives_as_full_ones(sample, monkeypatch):
    def f(*args):
        y = np.concatenate(leaves(sample.call(*(x + np.tanh(x) / 99 for x in args))), None)
        return np.concatenate([np.sin(y) / 2, np.diff(y) ** 2, y * y.sum()])

    args, everything = sample.arguments(), range(len(sample.shapes))
    jacobian = mg.jacobian(f, everything)
    second = mg.grad(lambda *args: sum(np.sin(x).sum() for x in jacobian(*args)), everything)
    full = jacobian(*args), second(*args)
    monkeypatch.setattr(tape, "_WORTH_SPARSE", 0)
    monkeypatch.setattr(sparse, "_SPARSITY", 0)
    assert_allclose(flat((jacobian(*args), second(*args))), flat(full), rtol=1e-9, atol=1e-11)


@swept(3)
def test_float32_gradients_are_float32_and_close(sample):
    args = sample.arguments(np.float32)
    narrow = gradient_of(sample)(*args)
    assert all(grad.dtype == np.float32 for grad in narrow)
    wide = gradient_of(sample)(*(arg.astype(np.float64) for arg in args))
    assert_allclose(flat(narrow), flat(wide), **TOLERANCE[np.float32])


@swept(3, [s for s in SAMPLES if s.broadcasts])
@settings(max_examples=6)
@given(data=st.data(), seed=st.integers(0, 1000))
def test_any_shapes_that_broadcast(sample, data, seed):
    strategy = mutually_broadcastable_shapes(
        num_shapes=len(sample.shapes), min_side=0, max_side=3, max_dims=3
    )
    args = sample.arguments(seed=seed, shapes=data.draw(strategy).input_shapes)
    grads = gradient_of(sample)(*args)
    assert [np.shape(grad) for grad in grads] == [arg.shape for arg in args]
    expected = np.ravel(list(differences(scalar_of(sample), args)))
    assert_allclose(flat(grads), expected, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("sample", [s for s in SAMPLES if s.broadcasts], ids=repr)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_scalar_path_matches_the_tensor_path_even_at_the_edges(sample):
    edges = [0.0, 1.0, -1.0, 0.3, -2.5, 800.0, -800.0, np.inf, -np.inf, np.nan]
    rng = np.random.default_rng(0)
    count = len(sample.shapes)
    for numbers in [[edge] * count for edge in edges] + rng.choice(edges, (30, count)).tolist():
        scalars, tensors = [Value(x) for x in numbers], [Value([x]) for x in numbers]
        light, heavy = sample.call(*scalars), sample.call(*tensors)
        light.backward()
        heavy.backward()
        assert all(type(x) is float for x in (light.data, *(v.grad for v in scalars)))
        assert_allclose(
            [light.data, *(v.grad for v in scalars)],
            flat([heavy.data, *(v.grad for v in tensors)]),
            rtol=1e-12,
            err_msg=f"at {numbers}",
        )


@swept(9)
@both_dtypes
def test_compiled_matches_eager(sample, dtype):
    gradient = gradient_of(sample)

    def f(*args):  # the op on traced arrays, and on Values that hold them
        return mapped(copied, sample.call(*args)), gradient(*args)  # a view would run plainly

    compiled = mg.jit(f)
    for seed in range(3):
        args = sample.arguments(dtype, seed)
        results = compiled(*args)
    assert compiled.compiles == 1
    for result, wanted in zip(leaves(results), leaves(f(*args)), strict=True):
        assert (np.shape(result), np.asarray(result).dtype) == (
            np.shape(wanted),
            np.asarray(wanted).dtype,
        )
        assert_allclose(result, wanted, **TOLERANCE[dtype])


def has_a_composite(sample):
    name = sample.name.split("/")[0]
    return (getattr(np, name, None) or getattr(np.linalg, name, None)) in registry.COMPOSITES


@swept(5, [s for s in SAMPLES if has_a_composite(s)])
def test_composites_take_numpys_place_on_traced_integers(sample):
    args = [np.asarray(np.round(2 * arg), np.int32) for arg in sample.arguments()]
    compiled = mg.jit(sample.call)
    with np.errstate(all="ignore"):
        expected = leaves(sample.call(*args))
        for _ in range(3):
            results = leaves(compiled(*args))
    assert [x.dtype for x in results] == [x.dtype for x in expected]
    assert_allclose(flat(results), flat(expected), rtol=1e-12, atol=1e-12)


def looped(f, args, axes):
    """What `vmap` must give, by a Python loop."""
    rows = [f(*(x if axis is None else x[i] for x, axis in zip(args, axes))) for i in range(2)]
    return flat([np.stack(parts) for parts in zip(*map(leaves, rows))])


@swept(3)
def test_vmap_matches_a_loop_in_any_order_with_grad(sample, monkeypatch):
    monkeypatch.setattr(Batched, "row_by_row", None)  # only a user's primitive may loop
    stacked = [np.stack(pair) for pair in zip(sample.arguments(), sample.arguments(seed=1))]
    count, close = len(stacked), {"rtol": 1e-9, "atol": 1e-11}
    last = 0 if sample.name.startswith("setitem") else count - 1  # a plain array holds no batch
    for which in {None, 0, last}:  # every argument, or only one
        axes = [0 if which in (None, i) else None for i in range(count)]
        args = [x if axis == 0 else x[0] for x, axis in zip(stacked, axes)]
        for f in (sample.call, gradient_of(sample)):
            assert_allclose(flat(mg.vmap(f, axes)(*args)), looped(f, args, axes), **close)
    outside = mg.grad(lambda *args: mg.vmap(scalar_of(sample))(*args).sum(), range(count))
    assert_allclose(
        flat(outside(*stacked)), looped(gradient_of(sample), stacked, [0] * count), **close
    )


@swept(3)
def test_forward_mode_matches_reverse_mode(sample):
    args, direction = sample.arguments(), sample.arguments(seed=1)
    out, change = mg.jvp(sample.call, tuple(args), tuple(direction))
    weights = mapped(np.cos, out)
    pulled = mg.vjp(sample.call, *args)[1](weights)
    assert_allclose(flat(weights) @ flat(change), flat(pulled) @ flat(direction), 1e-9, 1e-11)
