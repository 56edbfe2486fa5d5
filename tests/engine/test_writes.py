"""A write gives what it gives in NumPy, or an error, however the function is run."""

import copy
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, nn, optim

X = np.array([[0.5, 2.0, 1.0], [1.5, 0.25, 3.0], [0.75, 1.25, 2.5]])
ROWS = np.stack([X, X.T + 1])


def push(v, force):
    v += force


def rows_in_a_loop(x):
    for row in x:
        row /= row.sum()
    return x


def through_a_function(x):
    push(x, np.sin(x))
    push(x[1], x[0])
    return x


def chained_index(x):
    x[0][1] = 5
    x.T[2][:2] *= x[1, 1]
    return x


def residual(x):
    other_name = x
    for _ in range(3):
        x += np.tanh(x @ x) / 9
    return other_name


def stencil(x):
    x[1:-1] += 0.1 * (x[2:] - 2 * x[1:-1] + x[:-2])
    x[1:] -= x[:-1]
    return x


def earlier_views(x):
    position, velocity, both = x[0], x[1], x[:2].T
    for _ in range(2):
        velocity -= 0.1 * np.sin(position)
        position += 0.1 * velocity
    return both


def a_scalar_keeps_its_number(x):
    first = total = x[0, 0]
    total += 1
    x *= 2
    x[1, 0], x[0, 0] = x[0, 0], x[1, 0]
    return x * first + total


def swapped_rows(x):
    x[0], x[1] = x[1], x[0]  # which in NumPy leaves two of the second
    return x


def pieces(x):
    top, rest = np.split(x, [1])
    np.flip(rest)[0] **= 2
    np.expand_dims(top, 0).squeeze()[1:] = rest[1, :2]
    return x


def reshaped_vector(x):
    theta = np.concatenate(list(x))
    theta[:6].reshape(2, 3)[:, 0] += theta[6]
    return theta


def merged_and_left(x):
    y = x * x
    z = y.reshape(-1)
    z += 1
    return z


def diagonals(x):
    views = np.diagonal(x), np.diag(x), np.einsum("ii->i", x), np.broadcast_to(x[0], (2, 3))[1]
    x @= x
    return sum(views)


def copies(x):
    made = x[[0]], x.flatten(), np.tile(x, 1), np.take(x, 0, axis=0), np.roll(x, 0), np.sum(x, ())
    made += copy.copy(x[0]), copy.deepcopy(x.T)
    for each in made:
        each += 1
    x *= 2
    return x + sum(each.sum() for each in made)


def chosen_row(x):
    row = x[np.argmax(x[:, 0])]
    row *= 2
    np.take(x, np.argmin(x[:, 0]), axis=0)[0] = 9
    x[np.argmax(x[:, 1])] += 1
    return x + row


def a_mask_that_changes(x):
    mask = x > 1
    y = np.where(mask, x * x, 0)
    mask &= x > 2
    return y + mask


def no_axes(x):
    corner, last = x[0, 0, ...], x[2, 2:].squeeze()
    x *= 2
    push(last, corner)
    return x


def same_dtype(x):
    x.astype(x.dtype, copy=False)[0] = 1
    x.astype(x.dtype)[1] = 1
    return x


PROGRAMS = [
    *(rows_in_a_loop, through_a_function, chained_index, residual, stencil, earlier_views),
    *(a_scalar_keeps_its_number, swapped_rows, pieces, reshaped_vector, merged_and_left),
    *(diagonals, copies, chosen_row, a_mask_that_changes, no_axes, same_dtype),
]


def scored(program):
    def f(x):
        y = program(x * 1)
        return np.sum(y * np.cos(np.arange(y.size)).reshape(y.shape))

    return f


def differences(f, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / 2e-6 for step in steps], x.shape)


@pytest.mark.parametrize("program", PROGRAMS)
def test_it_is_numpys_function(program):
    f, rows = scored(program), ROWS + 0.01
    values, slopes = [f(x) for x in rows], [differences(f, x) for x in rows]
    compiled = mg.jit(mg.value_and_grad(f))
    assert_allclose(mg.vmap(f)(rows), values)
    assert_allclose(mg.grad(lambda rows: mg.vmap(f)(rows).sum())(rows), slopes, atol=1e-6)
    for found in (
        zip(*map(mg.value_and_grad(f), rows)),
        mg.vmap(mg.value_and_grad(f))(rows),
        zip(*[compiled(x) for x in (*rows, *rows)][2:]),
    ):
        value, slope = found
        assert_allclose(value, values)
        assert_allclose(slope, slopes, atol=1e-6)


def flat_then_written(x):
    flat = x.ravel()
    x += 1
    return flat


def written_through_flat(x):
    x.reshape(-1)[0] = 5
    return x


def sibling_of_flat(x):
    row = x[0]
    push(x.T.reshape(-1), 1)
    return row


def into_a_broadcast(x):
    push(np.broadcast_to(x, (2, 3, 3)), 1)
    return x


def wider(x):
    push(x[0], x)
    return x


@pytest.mark.parametrize("run", [lambda f: mg.grad(f)(X), lambda f: mg.vmap(f)(ROWS)])
@pytest.mark.parametrize(
    "program, advice",
    [
        (flat_then_written, "stale"),
        (written_through_flat, "stale"),
        (sibling_of_flat, "stale"),
        (into_a_broadcast, "read-only"),
        (wider, r"a = a \+ b"),
    ],
)
def test_what_is_not_certain_raises(run, program, advice):
    with pytest.raises(ValueError, match=advice):
        run(scored(program))


@pytest.mark.parametrize("write", [np.fill_diagonal, np.copyto, lambda x, n: np.add.at(x, 0, n)])
def test_numpys_writers_do_not_pass_a_batch_by(write):
    rows = ROWS.copy()

    def written(x):
        write(x, 1.0)
        return x

    if write is np.copyto:  # which has no op
        with pytest.raises(TypeError, match="cannot write"):
            mg.vmap(written)(rows)
    else:
        assert_array_equal(mg.vmap(written)(rows), [written(row) for row in ROWS.copy()])
    assert_array_equal(rows, ROWS)
    constant = Value(X, requires_grad=False)
    first, expected = constant[0], X.copy()
    write(constant, 1.0), write(expected, 1.0)
    assert first.tolist() == expected[0].tolist()


def test_a_view_that_a_batch_takes_row_by_row_follows():
    def f(x):
        turned = np.rot90(x)
        x += 1
        return turned

    assert_array_equal(mg.vmap(f)(ROWS), [np.rot90(x + 1) for x in ROWS])


def test_the_dtype_stays():
    v = Value(np.ones(2, np.float32))
    v += np.ones(2)
    assert v.dtype == np.float32
    with pytest.raises(TypeError, match="float64"):
        mg.vmap(lambda n: push(n, 0.5))(np.ones((2, 2), int))


@pytest.mark.parametrize("wrap", [np.array, Value])
def test_a_transform_writes_to_its_own_copy_and_returns_its_own(wrap):
    given = wrap(ROWS)
    mg.vmap(residual)(given)
    mg.grad(lambda x: residual(x).sum())(given[0])
    push(mg.vmap(lambda x: x)(given), 1)
    assert given.tolist() == ROWS.tolist()


def test_a_later_write_changes_no_gradient():
    def f(x):
        def loss(a, b):
            total = ((a + b) * x).sum()
            push(x, 1)
            return total

        by_a, by_b = mg.grad(loss, (0, 1))(x, x)
        by_a *= 2
        return by_b

    assert_array_equal(mg.vmap(f)(ROWS), ROWS)


def test_an_array_from_outside_a_batch_takes_no_rows():
    total = Value(X) * 1
    with pytest.raises(TypeError, match="outside"):
        mg.vmap(lambda x: push(total, x))(ROWS)
    with pytest.raises(TypeError, match="outside"):
        mg.vmap(lambda i: push(total[i], 1))(np.arange(2))
    assert_array_equal(total.data, X)


@pytest.mark.parametrize("part", [lambda p: p[:], lambda p: p[0], lambda p: p.T])
def test_a_parameters_entries_are_written_only_under_no_grad(part):
    layer = nn.Linear(2, 2)
    before = layer.weight.data.copy()
    with pytest.raises(TypeError, match=r"p\.data"):
        push(part(layer.weight), Value(1.0))
    with pytest.raises(TypeError, match=r"p\.data \+="):
        push(layer.weight, Value(1.0))
    with mg.no_grad():
        push(part(layer.weight), 1)
        with pytest.raises(ValueError, match="parameter"):
            push(layer.weight.ravel(), 1)
    push(part(before), 1)
    assert_array_equal(layer.weight.data, before)
    layer.weight.sum().backward()
    optim.GD(layer.parameters(), lr=1).step()
    assert_allclose(layer.weight.data, before - 1, atol=1e-6)


def test_a_write_through_an_old_view_undoes_no_step():
    w = Value(X)
    turned, row = w.T, w[1:][0]
    with mg.no_grad():
        w.data += 1
        turned[0] = 0
        w.data += 1
        row *= 2
    assert_array_equal(w.data, np.where([1, 0, 0], 1, X + 2) * [[1], [2], [1]])


def test_a_leaf_that_was_written_has_no_one_gradient():
    x, w = Value([1.0, 2.0]), Value(3.0)
    push(x, x * w)
    loss = x.sum()
    loss.backward()
    assert (x.tolist(), w.grad) == ([4, 8], 3)
    for read in (lambda: x.grad, lambda: mg.gradients(loss, x)):
        with pytest.raises(ValueError, match="written"):
            read()


def test_a_view_from_no_grad_takes_no_recorded_write():
    y = Value(X) * 2
    with mg.no_grad():
        row = y[0]
    with pytest.raises(ValueError, match="no_grad"):
        row += 1
    y += 1
    assert not row.requires_grad and row.tolist() == y[0].tolist()


def test_writing_rows_that_are_all_kept_takes_memory_in_proportion():
    def f(x, n):
        table = x * np.ones((n, 2))
        for row in list(table):
            row *= 2
        return table.sum()

    peaks = []
    for n in (200, 800):
        tracemalloc.start()
        assert mg.grad(f)(1.0, n) == 4 * n
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 5 * peaks[0]


@pytest.mark.parametrize(
    "view",
    [lambda c: c.reshape(1), lambda c: c[...], lambda c: c[None], np.transpose, np.atleast_1d],
)
@pytest.mark.parametrize("writes_to_the_view", [True, False])
def test_an_array_with_no_axes_has_views(view, writes_to_the_view):
    def f(x):
        c = np.zeros_like(x)
        pair = [c, view(c)]
        pair[writes_to_the_view][...] += x * x
        return np.sum(pair[not writes_to_the_view] * 1)

    assert f(3.0) == 9
    assert mg.value_and_grad(f)(3.0) == (9, 6)
    assert mg.vmap(f)(np.array([3.0])).tolist() == [9]
    assert mg.vmap(mg.grad(f))(np.array([3.0])).tolist() == [6]


def test_a_nan_in_an_unused_row_of_a_large_buffer_is_kept_out():
    def first_row(a, rows):
        buffer = np.zeros_like(rows * a)
        for i, row in enumerate(rows):
            buffer[i] = row * a
        return buffer[0].sum()

    assert mg.grad(first_row)(0.5, np.stack([np.ones(70), np.full(70, np.nan)])) == 70
