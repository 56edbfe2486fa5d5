"""Costs that must grow no faster than the job. They are counted in calls, entries and bytes."""

import collections
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import minigrad as mg
from minigrad.transforms.looping import running


def warmed(function, *args):
    compiled = mg.jit(function)
    for _ in range(3):
        compiled(*args)
    return compiled


def program_of(compiled):
    return compiled._variants[0].program


def peak_bytes(function, *args):
    warmed(mg.grad(np.sum), np.ones(2))  # for what is imported or set aside only once
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def python_calls(function, *args):
    events = []
    sys.setprofile(lambda frame, event, _: events.append(event))
    try:
        function(*args)
    finally:
        sys.setprofile(None)
    return events.count("call")


def garch(p, returns):
    def step(variance, x):
        return p[0] + p[1] * x * x + p[2] * variance, x / np.sqrt(variance) + variance

    return mg.scan(step, 1.0, returns)[1].sum()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("batch", [False, True])
def test_a_loop_whose_loss_and_gradient_are_nan_stays_native(batch):
    returns, good = np.random.default_rng(0).normal(size=40), np.array([0.1, 0.1, 0.8])
    bad, f = np.array([-0.5, 0.1, 0.8]), mg.grad(lambda p: garch(p, returns))
    if batch:
        good, bad, f = np.stack([good, good]), np.stack([good, bad]), mg.vmap(f)
    compiled = warmed(f, good)
    quick = program_of(compiled)
    for p in bad, bad, bad, good:
        assert_allclose(compiled(p), f(p))
    assert batch or program_of(compiled) is quick
    assert python_calls(compiled, bad) < 100 and compiled.traces == 2


def roots(w, start, after):
    def step(c, x):
        return np.sqrt(c * w) + x * w, c

    return after(mg.scan(step, start(w), np.array([0.0, 0, 1, 2]))[1]).sum()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("after", [np.positive, np.sqrt])
@pytest.mark.parametrize(
    ("start", "are_nan"),
    [
        (lambda w: np.zeros(2), [False, False]),  # these zeros cannot change
        (lambda w: w * [0, 1], [False, False]),
        (lambda w: (w - 1) ** 2 * [0, 1], [False, True]),  # the second can
    ],
)
def test_a_loop_tells_a_true_nan_from_a_false_one_without_python(start, are_nan, after):
    f = mg.value_and_grad(lambda w: roots(w, start, after))
    compiled, w = warmed(f, np.full(2, 2.0)), np.ones(2)
    for _ in range(3):
        loss, slope = compiled(w)
        assert np.isfinite(loss) and (~np.isfinite(slope)).tolist() == are_nan
        assert_allclose(slope, f(w)[1])
    assert python_calls(compiled, w) < 100


def halvings(max_steps):
    def f(x):
        return mg.while_loop(lambda x: x.max() > 1, lambda x: x / 2, x, max_steps).sum()

    return f


def test_a_gradient_keeps_room_for_the_steps_taken_and_not_for_max_steps():
    compiled = warmed(mg.grad(halvings(10**9)), np.full(3, 16.0))
    assert compiled(np.full(3, 16.0)).tolist() == [1 / 16] * 3
    assert program_of(compiled).arena.size < 20_000
    for power in 256, 257, 900, 900, 4:
        assert compiled(np.full(3, 2.0**power)).tolist() == [2.0**-power] * 3
    assert compiled.traces == compiled.compiles == 2


@pytest.mark.parametrize("how", ["batch", "inner", "second order"])
def test_any_loop_is_given_more_room_when_it_needs_it(how):
    once = halvings(5000)
    f = {
        "batch": mg.vmap(mg.grad(lambda x: once(x[None]))),
        "inner": mg.grad(lambda x: mg.scan(lambda c, _: (c + once(x), None), 0.0, length=3)[0]),
        "second order": mg.grad(lambda x: mg.grad(lambda x: once(x) ** 3 * 2.0**600)(x).sum()),
    }[how]
    compiled = mg.jit(f)
    for power in 3, 3, 300, 300, 3:
        assert_allclose(compiled(x := np.array([2.0**power, 3.0])), f(x))
    assert compiled.traces == compiled.compiles == 2


def test_max_steps_still_ends_a_loop_that_was_given_less_room():
    with pytest.raises(RuntimeError, match="max_steps=300"):
        warmed(mg.grad(halvings(300)), np.ones(1))(np.array([2.0**301]))


def test_a_matrix_that_passes_through_the_carry_is_stored_once():
    def loss(matrix, xs):
        def step(carry, x):
            state, matrix = carry
            return (np.tanh(matrix @ state + x) + mg.random.normal(40), matrix), None

        state, last = mg.scan(step, (np.zeros(40), matrix), xs)[0]
        return state.sum() + (last**2).sum()

    args = np.eye(40) / 2, np.ones((100, 40))
    compiled, results = warmed(mg.grad(loss), *args), []
    assert program_of(compiled).arena.size < 10 * sum(x.nbytes for x in args)
    for f in compiled, mg.grad(loss):
        mg.seed(0)
        results.append(f(*args))
    assert_allclose(*results)


def filtered(a, xs, reverse=False):
    def step(carry, x):
        buffer, i = carry
        buffer[i] = np.tanh(a * buffer[i - 1] + x)
        return (buffer, i + 1), buffer[i] * x

    (buffer, _), ys = mg.scan(step, (a * np.zeros(len(xs)), 0), xs, reverse=reverse)
    return buffer.sum() + (ys * np.arange(len(xs))).sum()


@pytest.mark.parametrize(("length", "reverse"), [(16, False), (19, True)])
def test_a_loop_in_stretches_has_the_same_gradient(length, reverse, monkeypatch):
    f, xs = mg.grad(lambda a, xs: filtered(a, xs, reverse), (0, 1)), np.linspace(-1, 1, length)
    monkeypatch.setattr(running, "MOST_HISTORY", 10 * xs.nbytes)
    monkeypatch.setattr(running, "MANY_TIMES", 0)
    compiled = warmed(f, 0.5, xs)
    assert_allclose(np.hstack(compiled(0.5, xs)), np.hstack(f(0.5, xs)))
    assert "scan of 4 steps" in compiled.kernels()


def test_the_gradient_of_a_scan_that_fills_a_buffer_does_not_keep_it_for_each_step(monkeypatch):
    monkeypatch.setattr(running, "MOST_HISTORY", 2**20)
    xs = np.ones(1600)
    assert peak_bytes(mg.jit(mg.grad(filtered)), 0.5, xs) < len(xs) * xs.nbytes / 4


@pytest.mark.parametrize(("lag", "is_lean"), [(3, True), (np.arange(1, 4), True), (0.5, False)])
def test_a_long_scan_copies_its_buffer_only_if_it_must(lag, is_lean):
    def loss(a, xs):
        def step(carry, x):
            buffer, i = carry
            y = np.sum(buffer[(i - lag).astype(int) if np.ndim(lag) == 0 and lag < 1 else i - lag])
            buffer[i] = np.tanh(a * buffer[i - 1] + x)
            return (buffer, i + 1), y * y

        return mg.scan(step, (a * np.ones(len(xs)), 0), xs)[1].sum()

    xs, value = np.sin(np.arange(6400)), mg.jit(loss)
    compiled = warmed(mg.grad(loss), 0.3, xs)
    assert_allclose(compiled(0.3, xs), (value(0.3 + 1e-6, xs) - value(0.3 - 1e-6, xs)) / 2e-6)
    assert ("scan of 6400 steps" in compiled.kernels()) == is_lean
    assert compiled._variants[0].program.arena.size < (20 if is_lean else 400) * xs.nbytes


def by_rows(a, xs):
    def step(buffer, row):
        i, x = row
        buffer[i] = np.sin(a * buffer[i - 1] * buffer[i // 2] + x)
        buffer[i] += x * a
        return buffer, None

    return (mg.scan(step, a * np.ones((len(xs), 4)), (np.arange(len(xs)), xs))[0] ** 2).sum()


def until_full(a, xs):
    def step(carry):
        buffer, i = carry
        buffer[i] = np.tanh(a * buffer[i - 1] + 1)
        return buffer, i + 1

    return (mg.while_loop(lambda c: c[1] < 90, step, (a * xs, 0), len(xs))[0] ** 2).sum()


@pytest.mark.parametrize("loss", [filtered, by_rows, until_full])
def test_no_step_of_a_gradient_goes_over_the_whole_of_a_buffer(loss):
    f, xs = mg.grad(loss, (0, 1)), np.linspace(-1, 1, 200)
    compiled = warmed(f, 0.5, xs)
    assert_allclose(np.hstack(compiled(0.5, xs)), np.hstack(f(0.5, xs)))
    assert not [line for line in compiled.kernels().splitlines() if line.startswith("  (200,")]


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 12))]
)
def test_reads_between_a_steps_writes_see_what_they_do_in_python(seed):
    rng = np.random.default_rng(seed)
    plan = rng.integers(0, [6, 3, 3, 2, 2], (5, 5)).tolist()

    def step(buffers, i):
        buffers, kept = list(buffers), []
        for kind, j, k, a, b in plan:
            there = buffers[b][i - k].copy()
            kept.append([there, there * buffers[a][0], buffers[b].mean(0)][kind % 3])
            buffers[a][i - j if kind else j] = np.sin(kept[-1]) + kept[0] / 2
            buffers = buffers[:: -1 if kind == 5 else 1]
        return tuple(buffers), sum(kept)

    def f(x):
        (first, second), ys = mg.scan(step, (x * 2, x + 1), rows)
        return (first * second).sum() + (ys**2).sum()

    x, rows = rng.uniform(size=(70, *[(), (3,), (20,)][seed % 3])), rng.integers(0, 5, 9)
    for g in f, mg.grad(f):
        assert_allclose((compiled := warmed(g, x))(x), g(x), atol=1e-12)
        assert compiled.compiles == 1 and "scan" in compiled.kernels()


def test_a_loop_whose_results_cannot_fit_is_refused_at_once():
    def f(x):
        return mg.scan(lambda c, _: (c / 2, c), x, length=10**10)[1].sum()

    with pytest.raises(mg.TraceError, match="800,000 GB"):
        mg.jit(f)(np.ones(10**4))
    with pytest.raises(MemoryError, match="800,000 GB"):
        f(np.ones(10**4))


def test_the_gradient_of_lstsq_takes_a_few_times_its_inputs():
    a, b = np.split(np.random.default_rng(0).normal(size=(5000, 4)), [3], 1)
    f = mg.grad(lambda a, b: np.linalg.lstsq(a, b)[0].sum(), (0, 1))
    assert peak_bytes(f, a, b) < 20 * a.nbytes


SHARING = {
    "vector": lambda w, x: w @ x,
    "on the right": lambda w, x: x @ w,
    "matrix": lambda w, x: w @ np.stack([x, x**2], 1),
    "einsum": lambda w, x: np.einsum("ij,j->i", w, x),
    "solve": np.linalg.solve,
}


@pytest.mark.parametrize("name", SHARING)
def test_a_matrix_that_rows_share_has_one_gradient_and_not_one_for_each(name):
    rng, use = np.random.default_rng(0), SHARING[name]
    w, rows = rng.normal(size=(100, 100)), rng.normal(size=(300, 100))
    f = mg.grad(lambda w, rows: (mg.vmap(lambda x: use(w, x))(rows) ** 2).sum())
    assert peak_bytes(f, w, rows) < 30 * rows.nbytes
    expected = mg.grad(lambda w: sum((use(w, x) ** 2).sum() for x in rows[:3]))(w)
    assert_allclose(f(w, rows[:3]), expected)


def filled(x):
    v = np.zeros_like(x)
    for i in range(1, 60):
        v[i] = np.tanh(v[i - 1] * x[i]) + v[i // 2] + 1
    return (v**2).sum()


@pytest.mark.parametrize("f", [filled, mg.grad(filled)])
def test_an_array_that_python_fills_is_not_copied_for_each_write(f):
    x = np.linspace(0, 1, 100_000).reshape(-1, 4)
    assert peak_bytes(mg.jit(f), x) < 25 * x.nbytes
    compiled = warmed(f, x)
    assert_allclose(compiled(x), f(x))
    assert sum(np.prod(x.domain) > 1000 for x in program_of(compiled).layout.kernels) < 12


def test_a_compiled_forward_pass_that_fills_an_array_has_its_gradient():
    x = mg.Value(np.linspace(0, 1, 100))
    warmed(filled, x)(x).backward()
    assert_allclose(x.grad, mg.grad(filled)(x.data))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(i, marks=pytest.mark.slow) for i in range(1, 9))]
)
def test_reads_between_writes_see_what_they_do_in_numpy(seed):
    rng = np.random.default_rng(seed)
    size, width = [(40, 1), (5000, 3), (5000, 2000), (64, 20)][seed % 4]
    plan = rng.integers(0, [5, 9, 9], (25, 3)).tolist()

    def f(x):
        v, kept = x * 2, []
        for kind, i, j in plan:
            there = v[j : j + width]
            kept.append([there.sum(), (there.copy() ** 2).sum(), v[j], v.max(), 0.0][kind])
            v[i : i + width] = [np.sin(there), there, v[i] * there, there[::-1] + 1, kept[-1]][kind]
        return (v**2).sum() + sum(kept[::-1])

    x = rng.uniform(0, 0.5, size)
    for g in f, mg.grad(f):
        assert_allclose((compiled := warmed(g, x))(x), g(x), atol=1e-12)
        assert compiled.compiles == 1


def test_a_look_at_a_large_container_guards_only_what_it_reads():
    recent = collections.deque(range(50_000), maxlen=60_000)
    table = [[float(j) for j in range(500)] for _ in range(200)]
    cube = {str(i): [[1.0] * 30 for _ in range(30)] for i in range(30)}

    def f(x):
        return x * len(recent) + recent[-1] + recent.maxlen + table[3][4] + cube["2"][3][4]

    compiled = warmed(f, x := np.ones(2))
    recent[7], table[9][9], cube["5"][5][5] = -1, -1.0, -1.0
    assert compiled(x).tolist() == f(x).tolist() and compiled.traces == 1
    for change in lambda: recent.append(5), table[3].reverse, lambda: cube["2"][3].insert(4, 7.0):
        change()
        assert [compiled(x).tolist() for _ in range(3)] == [f(x).tolist()] * 3


def test_a_nested_list_still_serves_as_an_array_and_as_state():
    table = [[float(i + j) for j in range(50)] for i in range(50)]

    def f(x):
        table[2][3] += 1
        return x * np.array(table[4:]).sum() + np.stack(table[5:7]).sum() + sum(map(len, table))

    compiled = warmed(f, 1.0)
    assert compiled(1.0) == f(1.0) and table[2][3] == 10 and compiled.compiles


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_the_labels_of_a_table_are_guarded_without_its_numbers(library):
    make = pytest.importorskip(library).DataFrame

    def f(frame):
        total = sum(frame[name].to_numpy() for name in frame.columns)
        return total * len(frame.columns) * len(frame.dtypes) * len(getattr(frame, "index", "a"))

    compiled = warmed(f, make({"a": [1.0, 2.0], "b": [3.0, 4.0]}))
    for traces, names in (1, "ab"), (2, "abc"):
        frame = make({name: [5.0, 6.0] for name in names})
        assert compiled(frame).tolist() == f(frame).tolist() and compiled.traces == traces


def test_labels_that_are_read_are_followed():
    frame = pd.DataFrame({"a": [1.0, 2.0]})
    compiled = warmed(lambda: frame.index[1] + frame.index.to_numpy() + len(frame.columns[0]))
    frame.index, frame.columns = [5, 7], ["abc"]
    assert compiled().tolist() == [15, 17]


def test_tracing_a_step_on_a_large_embedding_takes_little_more_memory_than_making_it():
    def three_steps(wrap):
        embedding = mg.nn.Embedding(40_000, 32)
        optimizer = mg.optim.Adam(embedding.parameters())

        @wrap
        def step(rows):
            optimizer.zero_grad()
            (embedding(rows) ** 2).sum().backward()
            optimizer.step()

        for _ in range(3):
            step(np.arange(128))

    with mg.disable_jit():
        plainly = peak_bytes(three_steps, lambda step: step)
    assert peak_bytes(three_steps, mg.jit) < 1.4 * plainly
