"""`scan` and `while_loop`: against loops written out, and compiled against plain."""

import dataclasses
import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.core.trees import leaves
from tests.compiler.native import in_loops
from tests.ops.samples import sweep

XS = np.random.default_rng(0).normal(size=9)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same(result, expected, tolerance=1e-9):
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        assert type(ours) is type(theirs)
        if ours is not None:
            ours, theirs = (np.asarray(x.data if type(x) is Value else x) for x in (ours, theirs))
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def assert_compiles(function, *args, tolerance=1e-9):
    assert_same(in_loops(function, *args), function(*args), tolerance)


def by_scan(w, xs):
    last, ys = mg.scan(lambda c, x: (np.tanh(c * w + x), c * c * w), 0.5, xs)
    return last + ys.sum()


def written_out(w, xs):
    c, total = 0.5, 0.0
    for x in xs:
        c, total = np.tanh(c * w + x), total + c * c * w
    return c + total


def by_while(w, xs):
    def body(state):
        return state[0] + 1, np.tanh(state[1] * w + mg.take(xs, state[0]))

    return mg.while_loop(lambda state: state[0] < 4 + 3 * (w > 0), body, (0, w), max_steps=8)[1]


def while_written_out(w, xs):
    states = [w]
    for x in xs:
        states.append(np.tanh(states[-1] * w + x))
    return np.where(w > 0, states[7], states[4])


def over_weights(f):
    return lambda w, xs: mg.vmap(f, (0, None))(w * np.array([1.0, -1.0, 2.0]), xs)


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lambda f: mg.value_and_grad(f, (0, 1)),
    "third": lambda f: mg.grad(mg.grad(mg.grad(f))),
    "jvp": lambda f: lambda w, xs: mg.jvp(f, (w, xs), (1.0, xs)),
    "grad of jvp": lambda f: mg.grad(lambda w, xs: mg.jvp(f, (w, xs), (1.0, xs))[1]),
    "jvp of grad": lambda f: lambda w, xs: mg.jvp(mg.grad(f), (w, xs), (1.0, xs)),
    "hessian": lambda f: mg.hessian(f, 1),
    "vmap": over_weights,
    "vmap of vmap": lambda f: over_weights(over_weights(f)),
    "vmap of grad": lambda f: over_weights(mg.grad(f, (0, 1))),
    "grad of vmap": lambda f: mg.grad(lambda w, xs: (over_weights(f)(w, xs) ** 2).sum(), (0, 1)),
    "jacobian of vmap": lambda f: mg.jacobian(over_weights(f)),
    "in a scan": lambda f: mg.grad(
        lambda w, xs: mg.scan(lambda c, _: (np.sin(f(c, xs)), c), w, length=5)[1].sum(), (0, 1)
    ),
    "grad in a scan": lambda f: mg.grad(
        lambda w, xs: mg.scan(lambda c, _: (c - mg.grad(f)(c, xs) / 9, None), w, length=3)[0]
    ),
}


@pytest.mark.parametrize("name", sweep(TRANSFORMS, 3))
@pytest.mark.parametrize("f, expected", [(by_scan, written_out), (by_while, while_written_out)])
def test_a_loop_is_the_same_function_under_each_transform(name, f, expected):
    transform = TRANSFORMS[name]
    plain = transform(f)(0.7, XS)
    for ours, theirs in zip(leaves(plain), leaves(transform(expected)(0.7, XS)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)
    assert_same(in_loops(transform(f), 0.7, XS), plain)


@dataclasses.dataclass
class State:
    total: object
    steps: object


def test_nested_carries_and_results_in_reverse():
    def run(xs):
        def step(carry, x):
            state = State(carry["state"].total + x["a"] * x["b"], carry["state"].steps + 1)
            return {"none": None, "state": state}, (state.total, [x["a"] > 0, None])

        init = {"state": State(np.zeros(2), 0), "none": None}
        return mg.scan(step, init, {"a": xs, "b": np.ones((9, 2))}, reverse=True)

    carry, (totals, (signs, _)) = run(XS)
    np.testing.assert_allclose(totals[:, 1], np.cumsum(XS[::-1])[::-1])
    assert carry["state"].steps == 9 and signs.tolist() == (XS > 0).tolist()
    assert_compiles(run, XS)


def test_python_numbers_in_a_carry_widen_nothing():
    def run(xs):
        def step(carry, x):
            time, count, total = carry
            return (time + 0.1, count + 1, total + time * x), total * count + x

        return mg.scan(step, (0.0, 0, 0), xs)

    assert list(map(type, run(XS.astype("f4"))[0])) == [np.float64, np.int64, np.float32]
    assert_compiles(run, XS.astype("f4"), tolerance=1e-5)


def test_a_python_number_takes_the_dtype_of_its_place():
    def run(xs):
        return mg.scan(lambda c, x: (0.0, c + x), xs[0], xs)

    assert type(run(XS.astype("f4"))[0]) is np.float32
    assert_compiles(run, XS.astype("f4"), tolerance=1e-6)
    with pytest.raises(TypeError, match="int64.*float64"):
        run(np.arange(3))


def test_a_step_that_indexes_a_large_array_does_not_go_through_all_of_it():
    def filled(xs):
        def step(state):
            i, found = state
            found[i] = found[i - 1] / 2 + xs[i]
            return i + 1, found

        return mg.while_loop(lambda state: state[0] < 99, step, (1, np.zeros(100)))[1]

    def loss(xs):
        return mg.scan(lambda c, i: (np.sin(c + xs[i] * xs[i + 1]), c), 1.0, np.arange(99))[1].sum()

    for function in (filled, mg.grad(loss)):
        assert_compiles(function, xs := np.resize(XS, 100))
        compiled = mg.jit(function)
        compiled(xs), compiled(xs)
        steps = [line for line in compiled.kernels().splitlines() if line.startswith(" ")]
        assert steps and not any("(100,)" in line for line in steps)


def test_no_steps():
    carry, ys = mg.scan(lambda c, x: (c + x, c * np.ones(2)), 1.0, np.zeros(0))
    assert (carry, ys.shape) == (1.0, (0, 2))
    assert_compiles(mg.grad(lambda x: mg.while_loop(lambda c: c < 0, np.sqrt, x, 4)), 0.0)


def test_a_body_may_write_into_its_carry():
    def run(start, xs):
        def step(carry, x):
            counts, i = carry
            counts[i % 3] += x
            return (counts, i + 1), counts

        return mg.scan(step, (start, 0), xs)

    start = np.zeros(3)
    (counts, _), history = run(start, XS)
    assert not start.any() and history[0].tolist() == [XS[0], 0, 0]
    np.testing.assert_allclose(counts, XS.reshape(3, 3).sum(axis=0))
    assert_compiles(run, start, XS)


@pytest.mark.parametrize(
    "arrange",
    [lambda a, b, kept: (a, b), lambda a, b, kept: (b, a), lambda a, b, kept: (a, kept)],
)
def test_large_carries_that_are_written_into_may_change_places(arrange):
    def step(carry, i):
        a, b = carry
        a[i] = a[i - 1] + b[i]
        kept = a.copy()
        a[i + 1] = 0.5
        return arrange(a, b, kept), None

    assert_compiles(lambda x: mg.scan(step, (x, 2 * x), np.arange(9)), np.resize(XS, 100))


def test_what_has_no_gradient_in_a_body_has_none_compiled():
    def loss(w):
        def step(c, x):
            with mg.no_grad():
                frozen = c * w
            return np.sin(c * w + frozen + c.detach() * x + c.data), None

        return mg.scan(step, w, XS)[0]

    assert_compiles(mg.value_and_grad(loss), 0.3)


def test_a_body_closes_over_modules_and_tables():
    cell, table = nn.Linear(3, 3, dtype=np.float64), nn.Embedding(40, 3, dtype=np.float64)
    scales, tokens = np.linspace(1, 2, 40), np.array([3, 39, 3, 0, 7, -1]) % 40

    def gradients(tokens):
        def step(h, token):
            h = np.tanh(cell(h) + table(token) * scales[token])
            return h, h

        loss = mg.scan(step, np.zeros(3), tokens)[1].sum()
        return mg.gradients(loss, [*cell.parameters(), *table.parameters()])

    assert_compiles(gradients, tokens)


@pytest.mark.parametrize("batch", [lambda f: f, mg.vmap])
def test_each_step_draws_anew_and_backward_sees_the_same_draws(batch):
    def walk(w):
        def step(c, _):
            draw = mg.random.uniform((), np.float64)
            return np.sin(c + w * draw), draw

        last, draws = mg.scan(step, w, length=20)
        last = mg.while_loop(lambda c: c < 3, lambda c: step(c, 0)[1] + c * 1.1 + 0.2, last, 99)
        return last, (draws, mg.random.uniform((2,)))

    function, w = batch(mg.grad(walk, has_aux=True)), XS[:3] if batch is mg.vmap else 0.5
    draws = function(w)[1][0]
    assert len(np.unique(draws)) == draws.size
    assert_compiles(function, w)


def test_a_branch_not_taken_in_the_body_leaks_no_nan():
    def loss(w, xs):
        return mg.scan(lambda c, x: (c + np.where(x > 0, np.sqrt(w * x), c * w), None), w, xs)[0]

    assert np.isfinite(mg.grad(loss)(0.5, XS))
    assert_compiles(mg.grad(loss), 0.5, XS)


UNUSED = {
    "stacked": lambda w: np.where(XS > 0, mg.scan(lambda c, x: (c, np.sqrt(c * x)), w, XS)[1], 0),
    "last carry": lambda w: mg.scan(lambda c, x: (np.sqrt(c + x), c), w, np.r_[XS**2, -99])[1],
    "reset carry": lambda w: mg.scan(
        lambda c, x: (np.sqrt(np.where(c == c, c, w) + x), None), w, np.array([1, -9, 1, 2, 3.0])
    )[0],
}


@pytest.mark.parametrize("name", UNUSED)
def test_a_result_not_used_leaks_no_nan(name):
    slope = mg.grad(lambda w: UNUSED[name](w).sum())
    assert np.isfinite(slope(0.5))
    assert_compiles(slope, 0.5)


def test_code_after_a_loop_may_need_more_steps_than_jit_checks_at_first():
    def run(xs):
        rows = mg.scan(lambda i, x: (i + 1, x * (np.arange(9) == i)), 0, xs)[1]
        return np.linalg.inv(rows)

    assert_compiles(run, XS)


def test_a_real_nan_stays():
    slope = mg.jit(mg.grad(lambda w: mg.scan(lambda c, x: (np.sqrt(c + x), None), w, XS**2)[0]))
    assert [np.isnan(slope(w)) for w in (1.0, 1.0, -5.0, -5.0, 1.0)] == [0, 0, 1, 1, 0]


def _counts(xs):
    count = 0

    def step(c, x):
        nonlocal count
        count += 1
        return c + x * (count > 5), None

    return mg.scan(step, 0.0, xs)[0]


def _counts_in_a_dict(xs):
    state = {"time": 0.0}

    def step(c, x):
        state["time"] += 1
        return c + x * (state["time"] > 5), None

    return mg.scan(step, 0.0, xs)[0]


def _changes_a_value(xs):
    total = Value(0.0)

    def step(c, x):
        total.data += 1
        return c + x, None

    return mg.scan(step, 0.0, xs)[0] + total.data


def _collects(xs):
    seen = {"all": []}
    mg.scan(lambda c, x: (c + x, seen["all"].append(c)), 0.0, xs)
    return sum(seen["all"])


_cube = mg.primitive(lambda g, out, x: 3 * x * x * g)(lambda x: float(x) ** 3)


@pytest.mark.parametrize(
    "function",
    [
        _counts,
        _counts_in_a_dict,
        lambda xs: _cube(mg.scan(lambda c, x: (c + x * _cube(xs[0]), None), 0.0, xs)[0]),
        _changes_a_value,
        _collects,
        lambda xs: mg.scan(lambda c, i: (c + xs[i] if i % 2 else c, None), 0.0, np.arange(9))[0],
        mg.grad(lambda xs: mg.scan(lambda c, x: (np.sin(_cube(c + x)), None), 0.0, xs)[0]),
    ],
)
def test_a_body_that_one_run_cannot_stand_for_is_unrolled(function):
    compiled = mg.jit(function)
    for xs in (XS, XS, 2 * XS):
        assert_same(compiled(xs), function(xs))
    assert "unrolled" in compiled.explain()


def _in_a_nested_list():
    box = {"n": [0]}
    return lambda: box["n"].append(1) or len(box["n"])


def _in_an_object():
    class Counter:
        n = 0

        def __call__(self):
            self.n += 1
            return self.n

    counters = [Counter()]
    return lambda: counters[0]()


def _in_a_class():
    class Counter:
        n = 0

    return lambda: setattr(Counter, "n", Counter.n + 1) or Counter.n


def _in_an_array(make=np.zeros):
    def count(held=make(1)):  # noqa: B008
        held[0] += 1
        return held[0]

    return count


@pytest.mark.parametrize(
    "counter",
    [
        _in_a_nested_list,
        _in_an_object,
        _in_a_class,
        _in_an_array,
        lambda: _in_an_array(bytearray),
        lambda: _in_an_array(lambda n: Value(np.zeros(n), requires_grad=False).data),
        lambda: iter(range(99)).__next__,
        lambda: (n for n in range(99)).__next__,
    ],
)
def test_state_that_shows_only_at_a_late_step_is_noticed(counter):
    def function(xs):
        count = counter()
        return mg.scan(lambda c, x: (c + x * (count() > 6), None), 0.0, xs)[0]

    compiled = mg.jit(function)
    for xs in (XS, XS, 2 * XS):
        assert_same(compiled(xs), function(xs))
    assert "unrolled" in compiled.explain()


@pytest.mark.parametrize("compiled", [lambda f: f, mg.jit])
@pytest.mark.parametrize(
    "call, error, words",
    [
        (
            lambda x: mg.scan(lambda c, x: (c + x * np.ones(2), 0), x[0], x),
            ValueError,
            r"carry.*\(\).*\(2,\).*init",
        ),
        (
            lambda x: mg.scan(lambda c, x: ([c[0] + x], 0), [np.float32(0)], x),
            TypeError,
            r"carry\[0\].*float32.*float64.*astype",
        ),
        (lambda x: mg.scan(lambda c, x: ((c, x), 0), 0.0, x), TypeError, r"structure.*carry\[1\]"),
        (lambda x: mg.scan(lambda c, x: c + x, 0.0, x), TypeError, "a pair"),
        (
            lambda x: mg.scan(lambda c, x: (c, 0), 0.0, (x, x[1:])),
            ValueError,
            r"xs\[0\].*\(9,\).*xs\[1\].*\(8,\)",
        ),
        (lambda x: mg.scan(lambda c, x: (c, 0), 0.0, x, length=3), ValueError, "length gives 3"),
        (lambda x: mg.scan(lambda c, x: (c, 0), 0.0), ValueError, "`xs` or `length`"),
        (lambda x: mg.scan(lambda c, x: (c, 0), 0.0, [1.0, 2.0]), ValueError, "not a list"),
        (lambda x: mg.while_loop(lambda c: c < 9, np.exp, x), ValueError, r"one truth.*\(9,\)"),
        (
            lambda x: mg.while_loop(lambda c: c[0] < 9, lambda c: c[1:], x),
            ValueError,
            r"while_loop's carry.*\(9,\).*\(8,\)",
        ),
        (lambda x: mg.while_loop(lambda c: c < 9, np.sin, x[0], 20), RuntimeError, "max_steps=20"),
    ],
)
def test_bad_input(compiled, call, error, words):
    with pytest.raises(error, match=words):
        compiled(call)(XS)


def test_max_steps_under_jit():
    def doubled(x, max_steps):
        return mg.while_loop(lambda c: c < 100, lambda c: 2 * c, x, max_steps)

    with pytest.raises(mg.TraceError, match="max_steps"):
        mg.jit(mg.grad(doubled))(1.0, None)
    assert_compiles(lambda x: mg.jvp(lambda x: doubled(x, None), x, 1.0), 1.0)
    slope = mg.jit(mg.grad(doubled))
    assert [slope(x, 7) for x in (1.0, 30.0, 1.0)] == [128, 4, 128]
    with pytest.raises(RuntimeError, match="max_steps=7"):
        slope(0.5, 7)


def test_an_error_at_step_900_changes_no_parameter():
    w = Value(np.eye(2))
    optimizer = mg.optim.GD([w], lr=1e-6)

    @mg.jit
    def step(scales):
        optimizer.zero_grad()
        mg.scan(lambda c, s: (c + np.linalg.inv(w * s), None), w, scales)[0].sum().backward()
        optimizer.step()

    for _ in range(4):
        step(np.ones(1000))
    before = w.data.copy()
    with pytest.raises(np.linalg.LinAlgError, match="Singular"):
        step(1.0 * (np.arange(1000) != 900))
    assert step.compiles and np.array_equal(w.data, before)


@pytest.mark.parametrize("size", sweep([1, 100], 2))
@pytest.mark.parametrize("calls_before", [0, 3])
def test_ctrl_c_stops_an_endless_loop(size, calls_before, request):
    w = Value(0.0)

    @mg.jit
    def run(x):
        w.data += 1
        return mg.while_loop(lambda c: c.sum() > 0, lambda c: c - x, np.ones(size))

    for _ in range(calls_before):
        run(np.ones(size))
    # A process that was started in the background ignores the signal.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, handler))
    timer = threading.Timer(0.5, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        run(np.zeros(size))
    assert w.data == calls_before
    assert not run(np.ones(size)).any()


@pytest.mark.slow
def test_work_in_python_and_code_do_not_grow_with_the_steps():
    def costs(steps):
        slope, xs, events = mg.jit(mg.grad(by_scan)), np.resize(XS, steps), []
        tracemalloc.start()
        sys.setprofile(
            lambda frame, *_: events.append(0) if frame.f_code.co_filename == __file__ else None
        )
        try:
            for _ in range(3):
                slope(0.7, xs)
        finally:
            sys.setprofile(None)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return len(events), len(slope.kernels(llvm=True)), peak

    few, many = costs(10_000), costs(300_000)
    assert many[0] == few[0] and many[1] < 1.2 * few[1]
    assert many[2] - few[2] < 16 * 8 * 290_000


@pytest.mark.slow
def test_a_long_python_loop_gets_a_hint():
    def run(x):
        for _ in range(16_000):
            x = x * 0.5 + 1
        return x

    with pytest.warns(UserWarning, match=r"`run` is slow to trace.*mg\.scan"):
        assert mg.jit(run)(0.0) == 2


@pytest.mark.parametrize("layer", sweep([nn.RNN, nn.GRU, nn.LSTM], 3))
def test_recurrent_layers_compile_to_loops(layer):
    net = layer(3, 10, num_layers=2, bidirectional=True, dropout=0.2, dtype=np.float64)
    x = np.random.default_rng(0).normal(size=(7, 8, 3))
    assert_compiles(lambda x: mg.gradients((net(x)[0] ** 2).sum(), list(net.parameters())), x)


@pytest.mark.parametrize("f", [by_scan, by_while, lambda w, xs: UNUSED["stacked"](w).sum()])
def test_an_eager_backward_goes_through_a_compiled_loop(f):
    w = Value(0.7)
    compiled = mg.jit(lambda xs: f(w, xs))
    for xs in (XS, XS, XS, 2 * XS):
        found, expected = (mg.gradients(np.sin(g(xs)), w) for g in (compiled, compiled.__wrapped__))
        assert found == pytest.approx(expected, rel=1e-10)
    assert "scan of" in compiled.kernels()


@pytest.mark.slow
def test_fit_never_takes_a_long_loop_in_python():
    rate, calls = Value(0.3), []

    def step(level, x):
        return level + rate * (x - level), level

    def loss(xs, ys):
        return ((mg.scan(step, 0.0, xs)[1] - ys) ** 2).mean()

    xs = np.resize(XS, 2000)
    data = xs, mg.scan(lambda level, x: ((level + x) / 2, level), 0.0, xs)[1]
    sys.setprofile(lambda frame, *_: frame.f_code is step.__code__ and calls.append(0))
    try:
        result = mg.fit(loss, mg.optim.GD([rate], lr=0.3), data, tol=1e-14, validation=data)
    finally:
        sys.setprofile(None)
    assert result.converged and rate.data == pytest.approx(0.5, abs=1e-5)
    assert 0 < len(calls) < len(xs)
