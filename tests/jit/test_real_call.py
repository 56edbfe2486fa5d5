"""A traced call is made on the user's own objects, and a trace that it belies is not kept."""

import collections
import contextlib
import sys
import types

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.sparse

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.core.trees import leaves
from minigrad.jit import eager
from tests.ops.samples import sweep

X = np.array([1.0, 2.0, 3.0])
close = np.testing.assert_allclose


def test_a_pull_back_from_outside_is_refused():
    _, pull_back = mg.vjp(mg.square, X)
    with pytest.raises(mg.TraceError, match="graph that was recorded outside"):
        mg.jit(lambda seed: pull_back(seed))(X)


def test_a_default_fit_keeps_a_penalty_on_every_parameter():
    def run(jit):
        net = nn.Linear(3, 1)
        net.load_state_dict({"weight": np.ones((1, 3)), "bias": np.ones(1)})
        net.extra = [*range(20), Value(np.zeros(3)), *range(20)]

        def loss(x):
            error = net(x).sum() + (net.extra[20] * x).sum()
            return error**2 + sum((p**2).sum() for p in net.parameters())

        return mg.fit(loss, optim.GD(net.parameters(), lr=0.01), X[None], epochs=9, jit=jit)

    result = run(None)
    close(result.losses, run(False).losses, rtol=1e-5)
    assert result.compiled


@pytest.mark.parametrize("seed", sweep(range(4), 4))
def test_a_loss_that_was_widened_from_float32_need_agree_only_as_that_does(seed):
    mg.seed(seed)
    net, rng = nn.MLP([64, 64, 10]), np.random.default_rng(seed)
    data = rng.random((90, 64), np.float32), rng.integers(10, size=90)
    loss = lambda x, y: nn.functional.cross_entropy(net(x), y)  # noqa: E731
    optimizer = optim.Adam(net.parameters())
    assert mg.fit(loss, optimizer, data, epochs=4, jit=True).compiled
    assert "dropped" not in optimizer._compiled.fit_steps.on_next_batch.explain()


def test_a_table_is_worked_out_afresh_at_each_step_of_a_fit():
    def run(jit):
        w, frame = Value(0.0), pd.DataFrame({"y": [1.0, 2.0, 7.0]})

        def loss():
            weights = 1 / (1 + (frame.y - w.data).abs().to_numpy())
            return (weights * (frame.y.to_numpy() - w) ** 2).sum()

        return mg.fit(loss, optim.GD([w], lr=0.01), epochs=60, jit=jit).losses

    close(run(True), run(False), rtol=1e-9)


@pytest.mark.parametrize("mode", ["invalid", "all"])
def test_numpy_raises_where_it_is_told_to(mode):
    @mg.jit
    def root(x):
        with np.errstate(**{mode: "raise"}):
            return np.sqrt(x)

    for _ in range(4):
        close(root(X), np.sqrt(X))
    with pytest.raises(FloatingPointError):
        root(-X)
    assert root.compiles if mode == "invalid" else "NumPy is told to raise" in root.explain()


def test_a_retry_gets_another_draw():
    def run(wrap):
        mg.seed(0)
        step = wrap(lambda: np.linalg.cholesky(mg.random.normal((1, 1))))
        found = []
        for _ in range(30):
            with contextlib.suppress(np.linalg.LinAlgError):
                found.append(step())
        return np.ravel(found)

    close(run(mg.jit), run(lambda step: step), strict=True)


def saving_a_slope(kept, save):
    def cube_root(y):
        root = scipy.optimize.brentq(lambda x: x**3 - y, 0, 10)
        save(kept, 1 / (3 * root**2))
        return root

    return mg.primitive(lambda g, out, y: g * (kept.k if hasattr(kept, "k") else kept[0]))(
        cube_root
    )


SAVERS = {
    "an attribute": lambda: (types.SimpleNamespace(k=0.0), lambda kept, k: setattr(kept, "k", k)),
    "an item": lambda: ([0.0], lambda kept, k: kept.__setitem__(0, k)),
    "a new key": lambda: ({}, lambda kept, k: kept.update({0: k})),
    "a class": lambda: (type("Kept", (), {"k": 0.0}), lambda kept, k: setattr(kept, "k", k)),
    "a deque": lambda: (collections.deque([0.0], 1), collections.deque.append),
    "an array": lambda: (np.zeros(1), lambda kept, k: kept.fill(k)),
}


@pytest.mark.parametrize("name", SAVERS)
def test_a_slope_that_a_primitive_saves_is_never_stale(name):
    slope, refusals = mg.jit(mg.grad(saving_a_slope(*SAVERS[name]()))), []
    for y in (1.0, 1.0, 1.0, 8.0, 27.0):
        try:
            close(slope(y), y ** (-2 / 3) / 3)
        except mg.TraceError as error:
            refusals.append(str(error))
    assert all("as an argument" in why for why in refusals or [slope.explain()])


@pytest.mark.parametrize("name", SAVERS)
def test_fit_is_right_with_such_a_primitive(name):
    def run(jit):
        w, root = Value(8.0), saving_a_slope(*SAVERS[name]())
        return mg.fit(lambda: (root(w) - 1) ** 2, optim.GD([w], lr=1.0), epochs=8, jit=jit).losses

    close(run(None), run(False))


def test_a_primitive_is_watched_though_its_call_was_traced_twice():
    kept, clock = types.SimpleNamespace(k=1.0), types.SimpleNamespace(t=0.0)

    @mg.primitive(lambda g, out, x: g)
    def sets_k(x):
        kept.k = 2.0 if x > 4 else kept.k
        return x

    @mg.jit
    def f():
        clock.t += 1  # which costs a second trace, to make it an input
        return sets_k(clock.t) * kept.k

    assert [f() for _ in range(4)] == [1, 2, 3, 4] and f.compiles
    with pytest.raises(mg.TraceError, match="as an argument"):
        f()


@pytest.mark.parametrize("order", [1, -1])
def test_draws_in_and_around_a_primitive_keep_their_order(order):
    noisy = mg.primitive(lambda g, out, x: g)(lambda x: x * mg.random.uniform(()))
    parts = [noisy, lambda x: x + mg.random.uniform(())][::order]

    def run(jit):
        mg.seed(0)
        w = Value(1.0)
        loss = lambda: parts[1](parts[0](w)) ** 2  # noqa: E731
        return mg.fit(loss, optim.GD([w], lr=0.1), epochs=8, jit=jit).losses

    close(run(None), run(False))


def test_a_result_that_another_comes_from_never_shows_a_part_of_its_gradient():
    w = Value(X)

    def forward(x):
        hidden = mg.tanh(w * x)
        features = mg.softmax(hidden)
        return features, (features**2).sum() + hidden.sum(), {"hidden": hidden}

    def backward(function):
        w.grad = None
        features, score, rest = function(X / 9)
        (2 * score + features[0]).backward()
        return w.grad, features, score, rest["hidden"]

    compiled = mg.jit(forward)
    compiled(X)
    for _ in range(3):
        grad, features, score, hidden = backward(compiled)
        close(grad, backward(forward)[0])
        assert score.grad == 2
        for inner in (features, hidden):
            with pytest.raises(mg.TraceError, match="disable_jit"):
                _ = inner.grad
            with pytest.raises(mg.TraceError, match="disable_jit"):
                mg.gradients(score, inner)
    assert compiled.compiles == 1


def sharers():
    w, total, kept = Value(X), np.zeros(3), types.SimpleNamespace(h=X * 0, last=None)

    def gradient(x):
        (w * w * x).sum().backward()
        return w.grad

    def assigned(x):
        kept.h = kept.h * 0.5 + x
        return kept.h

    def last_entries(x):
        kept.last = (y := w * x)[1:]
        return y

    functions = {
        "an argument": lambda x: x,
        "one array twice": lambda x: [x * 2] * 2,
        "a gradient": gradient,
        "a parameter's numbers": lambda x: w.data,
        "state that is written to": lambda x: total.__iadd__(x),
        "state that is assigned": assigned,
        "halves that do not overlap": lambda x: np.split(w * x, [1]),
        "a slice of an argument": lambda x: x[1:],
        "a slice twice, and one that overlaps it": lambda x: ((y := x[::-1][None].T), y, x[:2]),
        "slices that overlap": lambda x: ((y := 2 * x)[1:], y[:2]),
        "a slice of a parameter's numbers": lambda x: w.data[::2],
        "a slice of a gradient": lambda x: gradient(x)[1:],
        "a slice of a result's numbers": lambda x: ((y := w * x).data[1:], y),
        "a slice of a constant": lambda x: total[1:],
        "a slice of state that is written to": lambda x: total.__iadd__(x)[1:],
        "a slice of state that is assigned": lambda x: assigned(x)[1:],
        "a slice of state that is replaced": lambda x: (kept.h[1:], kept.h, assigned(x)),
        "a plain slice that is kept": lambda x: setattr(kept, "last", (y := x + 1)[1:]) or y,
        "a view at a traced index": lambda x: ((y := np.outer(x, x))[np.argmax(x)], y),
        "a view that is a diagonal": lambda x: ((y := np.outer(x, x)), np.diag(y)),
        "a slice of a plain result": lambda x: ((y := 2 * x), y[::-1]),
        "a slice of a parameter": lambda x: w[1:],
        "a slice of another result": lambda x: ((y := w * x), y[::-1]),
        "a slice that is written to": lambda x: ((y := w * x)[1:][::-1, None].T, y),
        "a slice of a result whose numbers were read": lambda x: ((y := w * x), y[1:], y.data + 1),
        "a result's numbers": lambda x: ((y := w * x).data, y),
        "a result and its numbers": lambda x: ((y := w * x), y.data),
        "a slice that is kept": last_entries,
    }
    return functions, lambda: [w, w.grad, total, kept.h, kept.last]


@pytest.mark.parametrize("name", sharers()[0])
def test_a_write_to_a_result_reaches_what_it_would_without_jit(name):
    found = []
    for wrap in (lambda f: f, mg.jit):
        functions, state = sharers()
        function, seen = wrap(functions[name]), []
        for _ in range(6):
            results = leaves(function(x := X.copy()))
            with mg.no_grad():
                results[0] *= 0.5
            things = (y for y in [x, *results, *state()] if y is not None)
            seen += [np.ravel(y.tolist()) for y in things]
        found.append(np.hstack(seen))
    close(*found, strict=True)
    assert ".copy()" in function.explain() if name.startswith("a view") else function.compiles


def write_to_a_reshape(x):
    y = x * 2
    y.reshape(-1)[::3] += 10
    return y


def write_to_the_source_of_a_ravel(x):
    flat = (y := x * 2).ravel()
    y += 1
    return flat + 0


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("function", [write_to_a_reshape, write_to_the_source_of_a_ravel, np.ravel])
def test_a_reshape_shares_memory_as_the_layout_of_each_call_decides(function, order):
    square, compiled = np.arange(4.0).reshape(2, 2), mg.jit(function)
    for x in [square, square.T][::order]:
        for _ in range(3):
            ours, theirs = compiled(x), function(x)
            close(ours, theirs)
            assert np.shares_memory(ours, x) == np.shares_memory(theirs, x)


def test_an_integer_that_outgrows_native_code_runs_plainly():
    state = types.SimpleNamespace(k=1)
    grow = mg.jit(lambda: setattr(state, "k", state.k * 1000))
    for _ in range(12):
        grow()
    assert state.k == 1000**12 and "not compiled" in grow.explain()


def test_a_sum_on_the_graph_that_is_added_to_in_place_keeps_its_gradient():
    w = Value(X)
    total = w * 0
    add = mg.jit(lambda x: total.__iadd__(w * x).sum())
    for _ in range(5):
        add(X)
    close(mg.gradients(total.sum(), w), 5 * X)
    assert "`a = a + b`" in add.explain()


def test_a_burst_of_steps_that_stops_short_calls_a_primitive_once_for_each():
    calls, log = [], np.zeros(20)
    counted = mg.primitive(lambda g, out, x: g)(lambda x: calls.append(x) or x + 0)
    clock = types.SimpleNamespace(t=0.0)

    @mg.jit
    def step():
        number = counted(clock.t)
        clock.t += 1 if clock.t < 7 else 2
        return number, False

    done = 0
    while done < len(log):
        done += step.repeat(log[done:])[0]
    assert calls == log.tolist() == [*range(7), *range(7, 33, 2)] and step.compiles == 2


def test_a_primitive_is_not_called_in_a_branch_that_is_not_taken():
    calls = []

    @mg.primitive(lambda g, out, x, ufunc: g)
    def applied(x, ufunc):
        calls.append(ufunc)
        return ufunc(x)

    @mg.jit
    def f(x, rate):
        return applied(x, np.sin) if rate > 0.5 else applied(x, np.cos)

    for rate in 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.0, 0.0:
        calls.clear()
        chosen = np.sin if rate > 0.5 else np.cos
        close(f(X, rate), chosen(X))
        assert calls == [chosen]
    assert f.compiles == 2


def test_a_value_that_forward_keeps_is_on_the_graph():
    w, kept = Value(X), types.SimpleNamespace()

    @mg.jit
    def forward(x):
        kept.z = w * x
        kept.penalty = (kept.z**2).sum()
        return kept.z

    for k in range(1, 6):
        w.grad = None
        z = forward(X * k)
        (z.sum() + kept.penalty).backward()
        close(w.grad, X * k + 2 * X * (X * k) ** 2)
        assert z is kept.z
    assert forward.compiles


@pytest.mark.parametrize("norm", [np.linalg.norm, lambda x: mg.sqrt((x * x).sum())])
def test_backward_goes_through_a_compiled_gradient_of_a_norm(norm):
    w = Value(X)
    slope = mg.grad(lambda x: norm(w * x))
    compiled = mg.jit(slope)
    for _ in range(4):
        found = [mg.gradients((f(X + 1) ** 2).sum(), w) for f in (compiled, slope)]
        close(*found)
    assert compiled.compiles == 1


@pytest.mark.parametrize("kind", ["csr_array", "csr_matrix", "coo_array", "csc_array"])
@pytest.mark.parametrize("size", [5, 200])
def test_a_sparse_matrix_as_an_argument(kind, size):
    w = Value(np.arange(size, dtype=float))
    matrix = getattr(scipy.sparse, kind)(np.tri(size))
    f = mg.jit(lambda a: (a @ w).sum())
    for scale in (1, 1, 1, 2, 1, 1):
        matrix.data *= scale
        close(f(matrix).data, (matrix @ w.data).sum())
    assert f.compiles


def test_a_counter_that_python_reads_runs_plainly_and_says_so():
    state, items = types.SimpleNamespace(t=0), list(range(40))

    @mg.jit
    def f(x):
        state.t += 1
        return x * items[state.t]

    assert [f(X)[0] for _ in range(30)] == items[1:31]
    assert f.traces < 4 and "`state.t` changes at every call" in f.explain()


def test_a_view_follows_a_write_that_was_compiled():
    total = Value(np.zeros((2, 3)), requires_grad=False)
    add = mg.jit(lambda x: total.__iadd__(x) is None)
    for _ in range(4):
        add(X)
    row = total[0]
    with pytest.raises(mg.TraceError, match="has a view"):
        add(X)
    assert add.compiles == 1 and (row.data == 4 * X).all()


def python_calls(function, *args):
    calls = []
    sys.setprofile(lambda frame, event, _: calls.append(event) if event == "call" else None)
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("cause", ["a number that Python reads", "a trace that is belied"])
def test_a_step_that_runs_plainly_does_little_more_than_with_no_jit(cause, monkeypatch):
    monkeypatch.setattr(eager, "SECONDS_BEFORE_COMPILING", np.inf)  # so that it stays eager
    net = nn.MLP([3, 8, 1])
    optimizer = optim.Adam(net.parameters())

    real_hash = hash(net)

    def step(k):
        is_real = object.__hash__(net) == real_hash
        scale = float(k) if cause.startswith("a number") else 1.0 + is_real
        (net(X) * scale).sum().backward()
        optimizer.step()

    compiled = mg.jit(step)
    for k in range(150):
        compiled(k / 150)
    with mg.disable_jit():
        plain = python_calls(step, 0.5)
    assert min(python_calls(compiled, 2.0 + k) for k in range(3)) < 1.6 * plain
    assert "run plainly" in compiled.explain()


def test_a_step_of_pure_rounding_is_foretold():
    """The keys' bias has no gradient on paper, and Adam makes a full step of what is left."""
    layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0)
    optimizer = optim.Adam(layer.parameters())
    x = np.random.default_rng(0).normal(size=(8, 4, 16)).astype(np.float32)

    @mg.jit
    def step():
        optimizer.zero_grad()
        (layer(x) * x).sum().backward()
        optimizer.step()

    for _ in range(3):
        step()
    assert step.compiles == 1, step.explain()
