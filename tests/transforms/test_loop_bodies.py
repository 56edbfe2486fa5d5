"""A loop's carry, its writes and its finished rows, against Python loops over plain arrays."""

import contextlib
import copy
import json
import math
import operator
import types

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.core.trees import leaves
from tests.compiler.native import in_loops
from tests.ops.samples import sweep

XS = np.random.default_rng(0).normal(size=9)
XS32 = XS.astype(np.float32)
LATE = np.r_[np.zeros(6), 1.0, np.nan, 2.0]  # nothing happens in the first steps
LONG = np.r_[np.zeros(40_000), LATE]
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_close(result, expected, tolerance=1e-9):
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        if theirs is not None:
            ours, theirs = (np.asarray(x.data if type(x) is Value else x) for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def assert_each_way(function, expected, *args, tolerance=1e-9):
    """Plainly, and in a native loop."""
    assert_close(function(*args), expected, tolerance)
    assert_close(in_loops(function, *args), expected, tolerance)


def slope_of(function, w, h=1e-6):
    return np.float64(function(w + h) - function(w - h)) / (2 * h)


def python_scan(step, carry, xs):
    """What `scan` stands for, where each step has arrays of its own."""
    ys = []
    for x in xs:
        carry, y = step(*(copy.deepcopy(part) for part in (carry, x)))
        carry = tuple(map(np.copy, carry)) if type(carry) is tuple else carry
        ys.append(np.copy(y))
    return carry, np.stack(ys)


# A Python number in a carry

NUMBERS = {
    "not done": ((0.0, False), lambda c, x: ((c[0] + ~c[1] * x, c[1] | (x > 0.6)), ~c[1])),
    "sum of truths": (0, lambda t, x: (t + 1, (t >= 5) + (t >= 7))),
    "not a truth": (0.0, lambda t, x: (t + 0.5, ~(t > 2))),
    "division by zero": (-2.0, lambda t, x: (t + 1, 1 / t)),
    "root of a negative": (-2.0, lambda t, x: (t + 1, t**0.5)),
    "overflow": (1e100, lambda t, x: (t**2, t)),
    "methods": (0, lambda t, x: (t + 1, t.astype(np.float64) + t.sum() + t.ndim)),
    "reset": (0.0, lambda t, x: (0.0, ~(t > 1))),
}


@pytest.mark.parametrize("xs", [XS, XS32], ids=["float64", "float32"])
@pytest.mark.parametrize("name", NUMBERS)
def test_a_python_number_in_a_carry_acts_as_numpys(name, xs):
    init, step = NUMBERS[name]

    def as_numpys(carry):
        return tuple(map(as_numpys, carry)) if type(carry) is tuple else np.array(carry)[()]

    expected = python_scan(lambda c, x: step(as_numpys(c), x), init, xs)[1]
    assert_each_way(lambda xs: mg.scan(step, init, xs)[1], expected, xs)


def _sees_its_write(total, x):
    before = total
    total += x
    return total, before


def _writes_in_a_function(total, x):
    operator.iadd(total, x)
    return np.where(total > 1, 0.5, total), total


def _forgets_the_old_name(total, x):
    total += x
    return np.where(total > 1, 0.5, total), total


@pytest.mark.parametrize("start", [np.float64, np.array], ids=["scalar", "array"])
@pytest.mark.parametrize("step", [_sees_its_write, _writes_in_a_function, _forgets_the_old_name])
def test_an_array_with_no_axes_is_written_in_place_and_a_scalar_is_not(step, start):
    def loss(xs, scan=mg.scan):
        return (scan(step, start(0.0), xs)[1] * XS).sum() + 0 * xs[0]

    def plain(xs):
        return loss(xs, python_scan)

    slopes = np.array([slope_of(lambda w, e=e: plain(XS + w * e), 0.0) for e in np.eye(9)])
    rows = np.stack([XS, -XS])
    for function, xs, expected in [
        (loss, XS, plain(XS)),
        (mg.grad(loss), XS, slopes),
        (mg.vmap(loss), rows, np.array([plain(XS), plain(-XS)])),
    ]:
        compiled = mg.jit(function)
        for each in (function, compiled, compiled, compiled):
            assert_close(each(xs), expected, 1e-6)
        is_alike = step is _forgets_the_old_name or (step, start) == (_sees_its_write, np.float64)
        assert ("unrolled" not in compiled.explain()) == is_alike


@pytest.mark.parametrize("start", [np.float64, np.array], ids=["scalar", "array"])
def test_a_finished_row_leaves_a_scalar_a_scalar_and_an_array_an_array(start):
    def run(limit):
        def body(state):
            total, before = _sees_its_write(state[0], 1.0)
            return total, state[1] + before

        return mg.while_loop(lambda state: state[0] < limit, body, (start(0.0), 0.0))[1]

    expected = [1.0, 10.0] if start is np.array else [0.0, 6.0]
    assert [run(1), run(4)] == mg.vmap(run)(np.array([1, 4])).tolist() == expected


@pytest.mark.parametrize("index", [lambda i: np.where(i < 2, i + 1, 0), lambda i: (i + 1) % 3])
def test_an_index_with_no_axes_in_a_carry_picks_a_copy(index):
    def step(carry, x):
        i, line = carry
        oldest = line[i]
        line[i] = x
        return (index(i), line), oldest

    def run(xs):
        return mg.scan(step, (0, np.zeros((3, 2))), xs)[1]

    carry, expected, compiled = (0, np.zeros((3, 2))), [], mg.jit(run)
    for x in XS:
        carry, y = step(carry, x)
        expected.append(y.copy())
    for each in (run, compiled, compiled, compiled):
        assert_close(each(XS), np.array(expected))


def test_a_write_does_not_reach_an_init_with_no_axes():
    def loss(w):
        first = np.where(True, w, 0)
        return mg.scan(lambda c, x: (operator.iadd(c, w * x), None), first, XS)[0] + first

    assert_each_way(mg.value_and_grad(loss), (2 + XS.sum(), 2 + XS.sum()), 1.0)


def test_a_while_loops_carry_has_numpys_types():
    def run(x):
        def body(state):
            return state[0] * 2, state[0] > 9, state[2] + 1

        return mg.while_loop(lambda state: ~state[1], body, (x, False, 0))

    assert list(map(type, run(1.0))) == [np.float64, np.bool_, np.int64]
    assert_each_way(run, (32.0, True, 5), 1.0)


def _forced(rate, h):
    def step(carry, _):
        t, n, h = carry
        n += 1
        h = h + 0.1 * (np.sin(t) - rate * h * t) / (1 - 0.9**n)
        return (t + 0.1, n, h), mg.where(t > 0.2, t, h)

    return mg.scan(step, (0.0, 0, h), length=6)


def test_a_clock_and_a_counter_do_not_widen_float32():
    rate, h = np.float32(0.5), XS32[:3]
    (t, n, last), ys = _forced(0.5, XS[:3])
    assert_each_way(_forced, ((t, n, last.astype("f4")), ys.astype("f4")), rate, h, tolerance=1e-5)
    slope = np.float32(slope_of(lambda rate: _forced(rate, XS[:3])[1].sum(), 0.5))
    gradient = mg.grad(lambda rate, h: _forced(rate, h)[1].sum())
    assert_each_way(gradient, slope, rate, h, tolerance=1e-4)
    assert_each_way(
        mg.vmap(gradient, (0, None)), np.full(2, slope), rate.repeat(2), h, tolerance=1e-4
    )


@pytest.mark.parametrize("start", [0, 0.0])
def test_a_python_number_takes_the_first_dtype_that_it_meets(start):
    sums = np.cumsum(XS32), np.r_[np.float32(0), np.cumsum(XS32)[:-1]]
    run = lambda xs: mg.scan(lambda c, x: (c + x, c), start, xs)  # noqa: E731
    assert_each_way(run, (sums[0][-1], sums[1]), XS32, tolerance=1e-6)


def test_a_number_beside_float32_goes_wherever_numpys_would():
    table, square = {0: 1.0, 1: 2.0, 2: 3.0}, mg.jit(lambda t: t * t)

    def step(carry, x):
        t, i = carry
        assert isinstance(t, np.float64) and isinstance(i, np.integer) and f"{t:.1f}" == str(t)
        found = [math.exp(t), table[i], XS[i], [4, 5, 6][i], Value(t).data, mg.grad(np.sin)(t)]
        return (t + 1, i + 1), np.array([*found, square(t), t])

    t = np.arange(3.0)
    expected = np.stack([np.exp(t), t + 1, XS[:3], t + 4, t, np.cos(t), t * t, t], axis=1)
    assert_close(mg.scan(step, (0.0, 0), XS32[:3])[1], expected)


# Writes


def _adds(w, h, x):
    h += np.tanh(h * w + x)
    return h, h


def _diffuses(w, u, x):
    lap = u[2:] - 2 * u[1:-1] + u[:-2]
    u[1:-1] += w * 0.1 * lap
    return u, u


def _sets_an_entry(w, s, x):
    s[0] = 2 * s[0] * w + x
    return s, s


def _writes_a_copy(w, u, x):
    new = u.copy()
    new[1:] = w * u[:-1] + x
    return new, u


def _writes_through_views(w, u, x):
    left, grid = u[:2], u.reshape(2, 2)
    for row in grid:
        row *= w
    grid.T[1][0] = x
    return u, left


def _writes_its_row(w, u, x):
    x *= w
    u += x
    return x, u


def _is_reset(w, u, x):
    u *= w
    return np.arange(4.0), u


WRITERS = [_adds, _diffuses, _sets_an_entry, _writes_a_copy, _writes_through_views, _is_reset]


@pytest.mark.parametrize("steps", [2, 5])
@pytest.mark.parametrize("step", sweep([*WRITERS, _writes_its_row], 4))
def test_a_body_writes_into_a_carry_that_starts_plain(step, steps):
    rows = np.outer(XS, XS[:4]) if step is _writes_its_row else XS
    start, xs = np.arange(4.0) ** 2, rows[:steps].copy()

    def loss(w, scan=mg.scan):
        last, ys = scan(lambda c, x: step(w, c, x), start + 0, xs)
        return np.sin(last).sum() + (np.cos(ys) * XS[:steps, None]).sum()

    def plain(w):
        return loss(w, python_scan)

    ws = np.array([0.7, -0.4])
    values, slopes = np.array([plain(w) for w in ws]), np.array([slope_of(plain, w) for w in ws])
    for function, w, expected in [
        (loss, 0.7, values[0]),
        (mg.grad(loss), 0.7, slopes[0]),
        (mg.vmap(loss), ws, values),
        (mg.vmap(mg.grad(loss)), ws, slopes),
        (mg.grad(lambda ws: mg.vmap(loss)(ws).sum()), ws, slopes),
    ]:
        assert_close(function(w), expected, 1e-6)
        assert_close(in_loops(function, w) if steps > 2 else mg.jit(function)(w), expected, 1e-6)
    assert_close(mg.gradients(loss(w := Value(0.7)), w), slopes[0], 1e-6)
    assert_close(xs, rows[:steps])


def _carelessly(step):
    def careless(w, u, x):
        with contextlib.suppress(Exception):
            step(w, u, x)
        return u, u

    return careless


@pytest.mark.parametrize("step", [_adds, _diffuses, _sets_an_entry])
def test_a_handler_in_the_body_does_not_hide_a_write(step):
    def loss(w, scan=mg.scan):
        return scan(lambda u, x: _carelessly(step)(w, u, x), XS[:4], XS)[1].sum() + w

    ws = np.array([0.7, -0.4])
    assert_close(mg.vmap(loss)(ws), np.array([loss(w, python_scan) for w in ws]))
    assert_close(mg.vmap(mg.grad(loss))(ws), np.array([slope_of(loss, w) for w in ws]), 1e-6)
    assert_close(mg.gradients(loss(w := Value(0.7)), w), slope_of(loss, 0.7), 1e-6)


def test_a_handler_in_the_body_does_not_keep_a_while_loop_from_ending():
    def loss(w):
        body = _carelessly(lambda w, u, x: u.__iadd__(w))
        return mg.while_loop(lambda u: u[0] < 5, lambda u: body(w, u, 0)[0], np.zeros(2)).sum()

    assert_close(mg.value_and_grad(loss)(2.0), (12.0, 6.0))


def test_a_handler_in_the_body_does_not_hide_a_conversion():
    with pytest.raises(TypeError, match=r"drop this Value's gradient(.|\n)*caught this error"):
        _summing(_suppresses)(Value(XS))


def test_a_while_loop_writes_into_a_carry_that_starts_plain():
    def loss(w):
        def body(state):
            u, counts = state
            u[1:] += w * u[:-1]
            counts[0] += 1
            return u, counts

        first = np.ones(3), np.zeros(1, int)
        u, counts = mg.while_loop(lambda state: state[0][-1] < 5, body, first, max_steps=20)
        return u.sum() + counts[0]

    ws = np.array([0.3, 0.9])
    assert_each_way(mg.vmap(loss), np.array([loss(w) for w in ws]), ws)
    slopes = np.array([slope_of(loss, w) for w in ws])
    assert_each_way(mg.vmap(mg.grad(loss)), slopes, ws, tolerance=1e-6)


def test_an_unrolled_loop_writes_into_a_carry_that_starts_plain():
    def loss(w):
        def step(u, i):
            u[1:] += w * u[:-1] if i % 2 else w
            return u, None

        return mg.scan(step, np.ones(3), np.arange(5))[0].sum()

    compiled = mg.jit(mg.grad(loss))
    for w in (0.3, 0.4, 0.5):
        assert_close(compiled(w), slope_of(loss, w), 1e-6)
    assert "unrolled" in compiled.explain()


def test_a_write_keeps_the_carrys_dtype_and_leaves_the_rest_plain():
    def run(w):
        def step(carry, x):
            h, grid = carry
            h += w * x * grid
            return (h, grid), grid

        return mg.scan(step, (np.zeros(2, np.float32), np.ones(2)), XS)

    (h, grid), grids = run(Value(2.0))
    assert (type(h), type(grid), type(grids)) == (Value, np.ndarray, np.ndarray)
    assert_close(h, np.full(2, 2 * XS.sum(), np.float32), 1e-5)


@pytest.mark.parametrize("batch", [lambda f: f, mg.vmap])
def test_starting_again_draws_the_same_numbers(batch):
    def in_place(w):
        def step(h, _):
            h += w * mg.random.normal((2,), dtype=np.float64)
            return h, None

        return mg.scan(step, np.zeros(2), length=4)[0].sum()

    def anew(w):
        step = lambda h, _: (h + w * mg.random.normal((2,), dtype=np.float64), None)  # noqa: E731
        return mg.scan(step, np.zeros(2), length=4)[0].sum()

    results = []
    for loss in (in_place, anew):
        mg.seed(0)
        results.append(
            (batch(mg.grad(loss))(XS if batch is mg.vmap else 1.0), mg.random.uniform(2))
        )
    assert_close(*results)


@pytest.mark.parametrize(
    "effect",
    [
        lambda: lambda seen=[]: seen.append(1) or len(seen),
        lambda: np.random.default_rng(0).normal,
        lambda: lambda: np.random.normal(),  # noqa: NPY002
        lambda: iter(range(99)).__next__,
        lambda: lambda norm=nn.BatchNorm1d(1): norm(XS[:, None]).sum(),  # noqa: B008
    ],
)
def test_a_body_with_effects_is_not_started_again(effect):
    draw, w = effect(), Value(1.0)

    def step(h, x):
        h += draw() * w
        return h, None

    with pytest.raises(TypeError, match=r"a = a \+ v(.|\n)*changes something outside"):
        mg.scan(step, np.zeros(2), XS)


def test_a_write_through_a_view_from_outside_is_an_effect():
    def loss(a):
        u = (whole := a * 1)[0]

        def step(h, x):
            u[:] -= 0.1
            h += a[1]
            return h, None

        return mg.scan(step, np.zeros(2), XS)[0].sum() + whole.sum()

    with pytest.raises(TypeError, match="changes something outside"):
        mg.grad(loss)(np.ones((2, 2)))


def test_a_write_reaches_neither_init_nor_an_earlier_y():
    def loss(s):
        ys = mg.scan(lambda s, x: _sets_an_entry(1.0, s, 0.0), s, XS[:4])[1]
        return ys[:, 0].sum() + s[0]

    assert_each_way(mg.value_and_grad(loss), (31.0, np.array([31.0, 0])), np.ones(2))
    assert_each_way(mg.vmap(loss), np.array([31.0, 0.0]), np.eye(2))
    parameter = Value(np.ones(2))
    loss(parameter).backward()
    assert_close((parameter.data, parameter.grad), (np.ones(2), np.array([31.0, 0])))


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_first_state_that_is_trained_can_be_written_into(shape):
    start = Value(np.ones(shape))

    def step(h, x):
        h *= x
        return h, None

    for passes in (1, 2):
        mg.scan(step, start, XS)[0].sum().backward()
        assert_close((start.data, start.grad), (np.ones(shape), np.full(shape, passes * XS.prod())))


@pytest.mark.parametrize("source", ["twice", "row", "outside"])
def test_a_carry_shares_nothing_with_what_the_body_returned(source):
    def loss(w, scan=mg.scan):
        outside, xs = w * np.ones(2), w * np.outer(XS, [1, 2])

        def step(carry, x):
            a, b = carry
            a += 1
            new = {"twice": b * w, "row": x, "outside": outside}[source]
            return (new, new), a * b

        return scan(step, (outside, outside + 0), xs)[1].sum() + outside.sum() + xs.sum()

    def plain(w):
        return loss(w, python_scan)

    assert_each_way(loss, plain(0.7), 0.7)
    assert_each_way(mg.grad(loss), slope_of(plain, 0.7), 0.7, tolerance=1e-6)


# What one run of a body cannot stand for

PARAMETERS = [np.ones(2), np.ones(3)]
SEEN = {"steps": 0}
clock = types.ModuleType("clock")
exec("now = 0\ndef tick():\n    global now\n    now += 1\n    return now", vars(clock))


def _descends(xs):
    params = [np.ones(2) * xs[0] + 1, np.ones(3) * xs[0] + 1]

    def step(c, x):
        for p in params:
            p -= 0.1 * x
        return c, None

    mg.scan(step, 0.0, xs)
    return params


def _descends_in_values(xs):
    params = [Value(np.ones(2)), Value(np.ones(3))]

    def step(c, x):
        with mg.no_grad():
            for p in params:
                p -= 0.1 * x
        return c, None

    mg.scan(step, 0.0, xs)
    return [p.data for p in params]


def _descends_in_globals(xs):
    def step(c, x):
        for p in PARAMETERS:
            p[0] += 1
        return c + x * PARAMETERS[0][0], None

    PARAMETERS[0][0] = PARAMETERS[1][0] = 0
    return mg.scan(step, 0.0, xs)[0]


def _reads_a_clock(xs):
    clock.now = 0
    return mg.scan(lambda c, x: (c + x * (clock.tick() > 5), None), 0.0, xs)[0]


def _differs_at_first(xs):
    state = {}

    def step(c, x):
        scale = state.get("scale", 5.0)
        state["scale"] = 1.0
        return c + scale * (x + 1), None

    return mg.scan(step, 0.0, xs)[0]


def _writes_a_row_outside(xs):
    table = np.outer(xs[:3], [1, 2])

    def step(c, pair):
        row = table[pair[0] % 3][1:]
        row += pair[1]
        return c, None

    mg.scan(step, 0.0, (np.arange(len(xs)), xs))
    return table


def _writes_under_a_view(xs):
    def step(c, x):
        view, _ = np.broadcast_arrays(c, c)
        c += x
        return c, view

    return mg.scan(step, np.ones(2), xs)[1]


def _sets_a_flag(xs):
    state = {"ran": 0.0}

    def body(c):
        state["ran"] = 1.0
        return c + 1

    return mg.while_loop(lambda c: c < 1, body, xs[-1]) + state["ran"]


def _summing(term):
    return lambda xs: mg.scan(lambda c, x: (c + term(x), None), 0.0, xs)[0]


def _catching(read, error=Exception):
    def term(x):
        try:
            return read(x)
        except error:
            return 0.0

    return _summing(term)


def _suppresses(x):
    with contextlib.suppress(TypeError):
        return math.sin(x)
    return 0.0


def _matches(x):
    match x:
        case float():
            return x
    return 0.0


def _divides(x):
    with np.errstate(divide="raise"):
        return 1 / (x - 1)


def _catches_outside(xs):
    try:
        return _summing(math.sin)(xs)
    except TypeError:
        return np.float64(0)


def _tests_for_a_value(xs):
    step = lambda c, x: (c + w * x * (1 + isinstance(c, Value)), None)  # noqa: E731
    w = Value(1.0)
    return mg.scan(step, 0.0, xs)[0].data


DIFFERING = {
    "arrays outside": _descends,
    "Values outside": _descends_in_values,
    "a row outside": _writes_a_row_outside,
    "a view": _writes_under_a_view,
    "a flag": _sets_a_flag,
    "globals": _descends_in_globals,
    "a clock": _reads_a_clock,
    "the first step": _differs_at_first,
    "isinstance": _summing(lambda x: 0.0 if isinstance(x, float) and math.isnan(x) else x),
    "type": _summing(lambda x: x if type(x) is np.float64 else 0.0),
    "isscalar": _summing(lambda x: x if np.isscalar(x) else 0.0),
    "hasattr": _summing(lambda x: x if hasattr(x, "is_integer") else 0.0),
    "match": _summing(_matches),
    "a Value": _tests_for_a_value,
    "text": _summing(lambda x: float(f"{x}" == "1.0")),
    "caught math": _catching(math.sin),
    "caught if": _catching(lambda x: 1.0 if x > 0.5 else 0.0, TypeError),
    "caught hash": _catching(lambda x: {1.0: 3.0}.get(x, 0.0)),
    "caught method": _catching(lambda x: x * x.is_integer(), AttributeError),
    "caught json": _catching(lambda x: x * len(json.dumps(x))),
    "caught errstate": _catching(_divides, FloatingPointError),
    "caught singular": _catching(lambda x: np.linalg.inv((x - 1) * np.eye(2))[0, 0]),
    "suppressed": _summing(_suppresses),
    "caught outside": _catches_outside,
}


@pytest.mark.parametrize("name", DIFFERING)
def test_a_late_step_gives_the_plain_result_or_an_error(name):
    function, xs = DIFFERING[name], LATE if name == "isinstance" else np.nan_to_num(LATE)
    compiled = mg.jit(function)
    for each in (0 * np.arange(9.0), xs, xs, xs[::-1].copy()):
        with contextlib.suppress(mg.TraceError):
            assert_close(compiled(each), function(each))
    assert_close(function(xs), function(xs))


def _drifts(xs):
    state = [1.0]

    def step(c, x):
        state[0] += 1e-11
        return c + x * state[0], None

    return mg.scan(step, 0.0, xs)[0]


def _swaps_two_arrays(xs):
    a, b, c = np.ones(1), np.ones(1) + 1e-10, np.ones(1) + 2e-10

    def step(total, x):
        a[0], b[0], c[0] = b[0], c[0], a[0]
        return total + x * a[0], None

    return mg.scan(step, 0.0, xs)[0]


@pytest.mark.parametrize("function", [_drifts, _swaps_two_arrays])
def test_a_difference_in_the_last_digits_is_not_taken_for_rounding(function):
    compiled = mg.jit(function)
    for _ in range(4):
        assert_close(compiled(XS), function(XS), 1e-14)


@pytest.mark.parametrize("wrap", [lambda f: f, lambda f: mg.vmap(f, (None, 0))])
def test_a_first_step_is_told_from_the_others_though_their_numbers_are_equal_at_first(wrap):
    def run(xs, scales):
        state = {}

        def step(c, x):
            scale = state.get("scale", first)
            state["scale"] = later
            return c + scale * x, None

        first, later = scales
        return mg.scan(step, 0.0, xs)[0]

    function, compiled = wrap(run), mg.jit(wrap(run))
    for scales in [[1.0, 1.0]] * 4 + [[5.0, 1.0]] * 3:
        scales = np.array(scales if function is run else [[1.0, 1.0], scales])
        assert_close(compiled(XS, scales), function(XS, scales))


@pytest.mark.parametrize(
    "term",
    [
        lambda x: x if isinstance(x, float) else 0.0,
        lambda x: x if np.isscalar(x) else 0.0,
        _matches,
    ],
)
def test_a_type_test_that_every_step_answers_alike_stays_native(term):
    assert_each_way(_summing(term), XS.sum(), XS)


def _marks_a_global(array, found):
    SEEN["steps"] = 1


@pytest.mark.parametrize(
    "mark",
    [_marks_a_global, lambda array, found: array.fill(1), lambda array, found: found.add(1)],
)
def test_a_while_loop_of_no_steps_leaves_no_mark(mark):
    def run(x):
        array, found = np.zeros(1), set()
        last = mg.while_loop(lambda c: c < 1, lambda c: (mark(array, found), c + 1)[1], x)
        return last + array[0] + len(found)

    def outcome(function, x):
        SEEN["steps"] = 0
        return function(np.float64(x)), SEEN["steps"]

    compiled = mg.jit(run)
    for x in (0, 0, 0, 5, 5, 0):
        assert outcome(compiled, x) == outcome(run, x)


def test_a_seed_in_a_body_lasts_after_the_loop():
    def run(xs):
        mg.scan(lambda c, x: (c + x, mg.seed(1)), 0.0, xs)
        return mg.random.uniform(2), mg.scan(lambda c, x: (c + x, None), 0.0, xs)

    assert_each_way(run, run(XS), XS)


def test_an_error_that_python_itself_raises_for_a_staged_number_is_seen():
    compiled = mg.jit(_catching(float.is_integer))
    with contextlib.suppress(mg.TraceError):
        assert compiled(XS) == 0
    assert "the body catches an error" in compiled.explain()


def test_a_handler_that_catches_nothing_stays_native():
    assert_each_way(_catching(np.sin), np.sin(XS).sum(), XS)


# Finished and absent rows


def _conjugate_gradients(matrix, b):
    def body(state):
        x, r, p, size = state
        pushed = matrix @ p
        rate = size / (p @ pushed)
        r = r - rate * pushed
        return x + rate * p, r, r + (r @ r) / size * p, r @ r

    first = np.zeros(3), b, b, b @ b
    return (mg.while_loop(lambda state: state[3] > 1e-20, body, first, 10)[0] ** 2).sum()


def _reads_a_table(table, start):
    def body(state):
        i, total = state
        return i + 1, total + np.sin(table[i + (start > 1)])

    first = start.astype(int), 0.0
    return mg.while_loop(lambda state: state[0] + (start > 1) < 4, body, first, 10)[1]


def _shrinks(matrix, left):
    def body(state):
        left, total = state
        return left - 1, total + np.linalg.solve(left * matrix, np.ones(3)).sum()

    return mg.while_loop(lambda state: state[0] > 0, body, (left, 0.0), 10)[1]


def _shrinks_in_an_inner_loop(matrix, left):
    def body(state):
        return state[0] - 1, state[1] + _shrinks(matrix, state[0] + 1)

    return mg.while_loop(lambda state: state[0] > 0, body, (left, 0.0), 10)[1]


_SPD = np.eye(3) * [1, 2, 4] + 0.1
ROWS = {
    "one ends first": (_conjugate_gradients, [np.eye(3), _SPD], [[1.0, 0, 0], [1, 2, 3]]),
    "one never starts": (_conjugate_gradients, [_SPD, _SPD], [[0.0, 0, 0], [1, 2, 3]]),
    "past the end": (_reads_a_table, XS[:8].reshape(2, 4)[[0, 1, 0]], [4.0, 0, 2]),
    "singular at the end": (_shrinks, [_SPD] * 3, [0.0, 1, 3]),
    "singular padding": (_shrinks, [0 * _SPD, _SPD], [0.0, 2]),
    "padding for an inner loop": (_shrinks_in_an_inner_loop, [0 * _SPD, _SPD], [0.0, 2]),
}


@pytest.mark.parametrize("name", sweep(ROWS, 4))
def test_a_finished_row_neither_raises_nor_leaks_nan(name):
    f, a, b = ROWS[name]
    a, b = np.array(a), np.array(b)
    values = np.array([f(*row) for row in zip(a, b)])
    slopes = np.array([mg.grad(f)(*row) for row in zip(a, b)])
    assert np.isfinite(slopes).all()
    assert_each_way(mg.vmap(f), values, a, b)
    assert_each_way(mg.vmap(mg.grad(f)), slopes, a, b)
    assert_each_way(mg.grad(lambda a, b: mg.vmap(f)(a, b).sum()), slopes, a, b)
    twice = [np.stack([x[[0] * len(x)], x]) for x in (a, b, slopes)]
    assert_each_way(mg.vmap(mg.vmap(mg.grad(f))), twice[2], *twice[:2])


def test_an_eager_backward_through_compiled_rows_leaks_no_nan():
    f, matrices, b = ROWS["one never starts"]
    w = Value(np.array(matrices))
    compiled = mg.jit(lambda b: mg.vmap(f)(w, b).sum())
    slopes = np.array([mg.grad(f)(*row) for row in zip(w.data, np.array(b))])
    for _ in range(4):
        assert_close(mg.gradients(compiled(np.array(b)), w), slopes)


@pytest.mark.slow
def test_second_derivatives_beside_a_row_of_padding():
    def fitted(x):
        def body(w):
            return w - 0.9 * np.linalg.solve(x.T @ x, x.T @ (x @ w - 1))

        goes_on = lambda w: abs(x.T @ (x @ w - 1)).max() > 0.1  # noqa: E731
        return mg.while_loop(goes_on, body, np.zeros(2), 4).sum()

    rows = np.stack([np.zeros((3, 2)), XS[:6].reshape(3, 2) * 3])
    expected = np.array([mg.hessian(fitted)(x) for x in rows])
    assert_each_way(mg.vmap(mg.hessian(fitted)), expected, rows)


@pytest.mark.parametrize("in_place", [True, False])
def test_a_finished_row_cannot_go_on_changing_an_array_outside(in_place):
    def run(u):
        def body(n):
            nonlocal u
            u = u.__isub__(0.1) if in_place else u - 0.1
            return n + 1

        last = np.argmax(u)
        return mg.while_loop(lambda n: n < last, body, 0), u

    with pytest.raises(TypeError, match="rows that have finished: keep that array in the carry"):
        mg.vmap(run)(np.eye(3))


def test_a_loop_that_is_never_entered_does_not_raise():
    for function in (_shrinks, mg.grad(_shrinks)):
        compiled = mg.jit(function)
        for left in (0.0, 0.0, 2.0, 2.0, 0.0):
            assert_close(compiled(_SPD, left), function(_SPD, left))


@pytest.mark.parametrize(
    "term",
    [
        lambda c, x: np.linalg.solve(x, c),
        lambda c, x: np.linalg.solve(np.outer(c, c), c),
        lambda c, x: np.linalg.cholesky(x - np.eye(2)) @ np.log(c - c),
        lambda c, x: np.linalg.solve(x, c) if x[0, 0] >= 0 else c,
    ],
)
def test_a_scan_of_no_steps_raises_nothing_and_passes_nothing_back(term):
    def loss(w, xs):
        last, ys = mg.scan(lambda c, x: (c + term(c, x), term(c, x)), w, xs)
        assert ys.shape == (0, 2)
        return last.sum() + ys.sum()

    for function in (mg.value_and_grad(loss), mg.jit(mg.value_and_grad(loss))):
        for _ in range(3):
            assert_close(function(np.ones(2), np.zeros((0, 2, 2))), (2.0, np.ones(2)))


def test_a_scan_of_no_steps_draws_nothing():
    mg.seed(0)
    mg.scan(lambda c, x: (c, mg.random.uniform(2)), 0.0, length=0)
    mg.scan(lambda c, x: (c, mg.random.uniform(2) * math.exp(c)), 0.0, length=0)
    after = mg.random.uniform(2)
    mg.seed(0)
    assert_close(after, mg.random.uniform(2))
