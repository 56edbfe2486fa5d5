import math
import subprocess
import sys

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.native import machine, runner, threads
from minigrad.compiler.writing import write
from minigrad.core import overridables
from tests.compiler import accuracy
from tests.compiler.native import build, in_loops, run
from tests.compiler.programs import Program

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", accuracy.FUNCTIONS)
def test_vector_maths_is_within_three_ulp(target, name, dtype):
    assert accuracy.worst_ulp(name, dtype, 20_000) <= 3


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "shape",
    [(300, 530, 135), (7, 1000, 3), (513, 40, 64), (2, 300, 200), (1, 263, 8), (3, 128, 2)],
)
def test_large_products_in_every_layout(target, shape, dtype):
    rows, depth, columns = shape
    a, b = (rng.integers(-4, 5, size).astype(dtype) for size in [(rows, depth), (depth, columns)])

    def products(a, b, a_t, b_t):
        return [a @ b, a_t.T @ b, a @ b_t.T, a_t.T @ b_t.T, a[::-1, ::2] @ b[::2, ::-1]]

    inputs = a, b, a.T.copy(), b.T.copy()
    for result, expected in zip(run(products, *inputs), products(*inputs)):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1_000_003,), (200_000, 5), (5, 200_000)])
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, dtype):
    x, axis = rng.uniform(0.1, 0.11, shape).astype(dtype), int(np.argmax(shape))
    (result,) = run(lambda x: [x.sum(axis)], x)
    np.testing.assert_allclose(
        result, np.apply_along_axis(math.fsum, axis, x), 2 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(20_011,), (257, 71)])
def test_long_series_are_interleaved_with_their_sums_and_their_edges(target, shape, dtype):
    x, tiny = rng.uniform(0.1, 3, shape).astype(dtype), np.finfo(dtype).smallest_subnormal
    edges = x.copy()
    edges.flat[::97] = np.resize([0, -0.0, -1, -2, np.inf, np.nan, tiny], edges.flat[::97].size)

    def series(x, edges):
        totals = np.log(np.exp(x) + 1).sum(axis=-1), np.log1p(x * x).max(axis=-1)
        return [*totals, np.log(edges), np.log1p(edges)]

    with np.errstate(all="ignore"):
        for result, expected in zip(run(series, x, edges), series(x, edges)):
            np.testing.assert_allclose(result, expected, 8 * np.finfo(dtype).eps)
            np.testing.assert_array_equal(
                np.signbit(result[result == 0]), np.signbit(expected[result == 0])
            )


def test_a_long_sum_keeps_its_infinity():
    x = np.ones(10_000)
    x[5] = np.inf
    assert run(lambda x: [x.sum()], x) == [np.inf]


def test_threads_give_the_same_bits_every_time(eager_threads):
    x = rng.normal(size=(300, 300)).astype(np.float32)
    program, _ = build(lambda x: [np.tanh(x @ x).sum()], x)
    results = [np.empty((), np.float32) for _ in range(200)]
    for result in results:
        program.run([], None, x, result)
    assert "parts" in program.describe()
    assert len({result.tobytes() for result in results}) == 1


def test_thread_count_follows_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_count() == 1


def test_a_long_scalar_graph_runs_from_a_table():
    def chain(x):
        a, b = x[0], x[1].astype(np.float32)
        for i in range(300):
            a, b = np.where(a > b, np.tanh(a + b), a * 0.9 + i % 3), b * 0.99 - 0.01
        return [a, b, a > b]

    x = np.array([0.3, 0.7])
    assert "scalar_table" in build(chain, x)[0].llvm_ir()
    for result, expected in zip(run(chain, x), chain(x)):
        np.testing.assert_allclose(result, expected, 1e-12)


def test_repeated_kernels_are_written_once():
    def unrolled(h, w):
        for _ in range(50):
            h = np.tanh(h @ w)
        return [h]

    program, _ = build(unrolled, np.ones((8, 8)), np.ones((8, 8)))
    assert len(program.launches) == 100
    assert len({launch.function for launch in program.launches}) == 2


def test_another_batch_and_length_reuse_the_kernels(monkeypatch):
    def recur(xs, w):
        def step(h, x):
            return np.tanh(h @ w + x), h.sum(axis=1)

        last, sums = mg.scan(step, xs[0], xs)
        return [last.T @ last, sums * 3]

    monkeypatch.setattr(threads, "thread_count", lambda: 1)
    monkeypatch.setattr("minigrad.compiler.writing.SLIGHT_SHARE", 0)
    kernels = []
    for rows, steps in (48, 40), (96, 72):  # that leave the same remainders
        inputs = rng.normal(size=(steps, rows, 32)), rng.normal(size=(32, 32)) / 8
        for result, expected in zip(run(recur, *inputs), recur(*inputs)):
            np.testing.assert_allclose(result, expected, atol=1e-9)
        kernels.append(set(build(recur, *inputs)[0].libraries))
    assert kernels[0] == kernels[1]


@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_scalars_keep_their_types_and_reach_the_log(kind):
    def step(x, n):
        return n + 1, n.astype(np.uint8), x / 4, x > 1

    compiled, log = mg.jit(step), np.zeros(3)
    for x in (kind(2), kind(3), kind(5), kind(0.5)):
        assert repr(compiled(x, np.int32(-3))) == repr(step(x, np.int32(-3)))
    logged = mg.jit(lambda x: (x / 4, x > 1))
    for _ in range(4):
        count, _ = logged.repeat(log, kind(0.5))
    assert (compiled.compiles, count, log.tolist()) == (1, 3, [0.125] * 3)


def test_a_deep_body_moves_out_of_its_loop():
    def deep(carry, x):
        for _ in range(1200):
            x = np.sin(x)
        return carry + x, None

    def total(xs):
        return mg.scan(deep, 0.0, xs)[0]

    xs = np.linspace(0, 1, 5)
    np.testing.assert_allclose(in_loops(total, xs), total(xs))


def test_positions_of_extremes():
    x = rng.integers(0, 4, (5, 19)).astype(float)
    x[1, 7] = np.nan

    def positions(x):
        return [x.argmax(), x.argmin(0), x.argmax(axis=-1, keepdims=True)]

    for result, expected in zip(run(positions, x), positions(x)):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("index", [5, -6, 2**62, -(2**63)])
def test_an_index_out_of_range_stops_the_program(index):
    def indexed(x, i):
        return [x[i], overridables.scatter_add([x[:1]], [i], (5,))]

    x = np.arange(5.0)
    program, _ = build(indexed, x, np.array([0]))
    assert (
        program.run([], None, x, np.array([index]), np.empty(1), np.empty(5)) == runner.CHECK_FAILED
    )


@pytest.mark.skipif(sys.platform == "win32", reason="needs mprotect")
@pytest.mark.parametrize("programs", ["1", pytest.param("12", marks=pytest.mark.slow)])
def test_no_kernel_touches_memory_outside_its_arrays(pytestconfig, programs):
    command = [sys.executable, "-m", "tests.compiler.fenced", programs]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "no stray access"), done.stderr


@pytest.mark.parametrize(
    "triple", ["aarch64-unknown-linux-gnu", "arm64-apple-macosx", "x86_64-pc-windows-msvc"]
)
def test_the_ir_compiles_for_other_machines(triple):
    llvm = machine.llvm()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    other = machine.Target(triple, "generic", "")
    try:
        compiler = other.machine()
    except RuntimeError:
        pytest.skip("this build of llvmlite lacks that processor")
    functions = [runner.write_runner(other), threads.write_worker(other)]
    for seed in range(8):
        program = Program(seed, np.float32, awkward=seed % 2)
        kernels = build(program, *program.inputs)[0].layout.kernels
        functions += [write(kernel, other).function for kernel in kernels]
    assembly = compiler.emit_assembly(llvm.parse_assembly(machine.module_text(functions)))
    assert ("mulps" if triple.startswith("x86") else "fmla") in assembly


def test_eager_float32_erf_is_within_four_ulp():
    x = np.concatenate([rng.uniform(-5, 5, 100_000), 10 ** rng.uniform(-30, 30, 1000)], dtype="f")
    exact = np.array([math.erf(number) for number in x.tolist()])
    assert np.max(np.abs(overridables.erf(x) - exact) / np.spacing(np.abs(exact).astype("f"))) <= 4


def _row_by_row(x, w):
    for _ in range(3):
        x = mg.softmax(np.tanh(x @ w), axis=-1)
    return [x]


@pytest.mark.parametrize("rows", [96, 101])
def test_threads_join_once_for_work_that_keeps_to_its_rows(eager_threads, rows):
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(rows, 24)), rng.normal(size=(24, 24))
    program = build(_row_by_row, *arrays)[0]
    assert len(program.layout.kernels) > 9 and len(program.launches) == 1
    np.testing.assert_allclose(run(_row_by_row, *arrays)[0], _row_by_row(*arrays)[0], rtol=1e-12)


@pytest.mark.parametrize("mixes_rows", [False, True])
def test_threads_take_their_rows_through_a_whole_loop(eager_threads, mixes_rows):
    def function(h, xs, w):
        def step(h, x):
            return (np.tanh((h[::-1] if mixes_rows else h) @ w + x),) * 2

        return list(mg.scan(step, h, xs))

    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) / 4 for shape in [(13, 20), (200, 13, 20), (20, 20)]]
    assert ("@steps_" in build(function, *arrays)[0].llvm_ir()) != mixes_rows
    first, second = run(function, *arrays), run(function, *arrays)
    for result, again, expected in zip(first, second, function(*arrays), strict=True):
        np.testing.assert_array_equal(result, again)
        np.testing.assert_allclose(result, expected, atol=1e-12)


@pytest.mark.parametrize("columns", [2, 7, 16, 21, 37])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_narrow_products_take_pairs_along_either_axis(target, columns, dtype):
    def function(a, b):
        return [a @ b, a[:, :9] @ b[:9], a[:35].T @ b[:35]]

    rng = np.random.default_rng(0)
    arrays = [rng.integers(-3, 4, shape).astype(dtype) for shape in [(37, 301), (301, columns)]]
    for result, expected in zip(run(function, *arrays), function(*arrays), strict=True):
        np.testing.assert_array_equal(result, expected)


def test_a_narrow_product_and_its_transpose_have_the_same_bits():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(33, 70)), rng.normal(size=(70, 7))
    product, transposed = run(lambda a, b: [a @ b, (a @ b).T], a, b)
    np.testing.assert_array_equal(product.T, transposed)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_cube_roots(target, dtype):
    x = np.frombuffer(rng.bytes(80_000), dtype)
    x, whole = x[np.isfinite(x)], np.arange(-255, 256, dtype=dtype)
    found, of_cubes = run(lambda *both: [np.cbrt(x) for x in both], x, whole * whole * whole)
    np.testing.assert_allclose(found, np.cbrt(x.astype(np.longdouble)), 3 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(of_cubes, whole)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(target, dtype):
    y = (rng.normal(size=9000) * 10 ** rng.uniform(-20, 2, 9000)).astype(dtype)
    near = y * rng.integers(-99, 99, 9000).astype(dtype)  # whose quotients round to whole numbers
    x = np.where(rng.random(9000) < 0.5, near, y[::-1])
    np.testing.assert_array_equal(run(lambda x, y: [x // y, x % y], x, y), np.divmod(x, y))


@pytest.mark.parametrize("length", [511, 1024, 2051])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_long_dot_products_take_several_vectors_at_once(target, length, dtype):
    w, x = (rng.integers(-4, 5, size).astype(dtype) for size in [(5, length), length])
    for result, expected in zip(run(lambda w, x: [w @ x, w.max(1)], w, x), [w @ x, w.max(1)]):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("rows", [(3, 7), (3, 3)])
@pytest.mark.parametrize("terms", [(1, 2), (np.inf, -np.inf), (np.inf, np.inf), (1, np.nan)])
def test_only_the_written_rows_of_a_table_are_searched_for_nan(rows, terms):
    def is_clean(rows, pieces):
        table = overridables.scatter_add([pieces], [(rows,)], (500, 3))
        return [np.all(table == table), table]

    inputs = np.array(rows), np.outer(terms, [1.0, 2.0, 3.0])
    assert "(500, 3): equal" not in build(is_clean, *inputs)[0].describe()
    with np.errstate(invalid="ignore"):
        for result, expected in zip(run(is_clean, *inputs), is_clean(*inputs)):
            np.testing.assert_array_equal(result, expected)


def test_a_checked_gradient_is_stored_by_the_update_that_reads_it():
    def trained(compiler):
        w = mg.Value(np.linspace(1, 2, 600).reshape(20, 30))
        optimizer = mg.optim.Adam([w], lr=0.01)

        @compiler
        def step(rows):
            optimizer.zero_grad()
            mg.where(w[rows] > 1.5, mg.sqrt(w[rows]), 0).sum().backward()
            optimizer.step()

        for turn in range(5):
            step(np.arange(turn, turn + 15))
        return step, np.array([w.data, w.grad])

    step, results = trained(mg.jit)
    assert "subtract copy" in step.kernels()
    np.testing.assert_allclose(results, trained(lambda step: step)[1], rtol=1e-12)


def _halved_rows(x):
    def halvings(entry):
        state = entry, 0.0, 0.0
        return mg.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + 1, s[2] + s[0]), state)

    return mg.vmap(halvings)(np.exp(np.sin(x) * 3))


def test_a_loop_that_may_end_at_once_does_not_make_the_rest_count_for_nothing():
    compiled, x = mg.jit(_halved_rows), np.linspace(0, 9, 500)
    for _ in range(3):
        np.testing.assert_allclose(compiled(x), _halved_rows(x), rtol=1e-14)
    program = compiled._variants[0].program
    assert "sin" in program.describe().splitlines()[0]
    assert "unoptimized" not in program.launches[0].function.name


@pytest.mark.parametrize("shape", [(1030, 130, 7), (1030, 300, 17), (300, 130, 5), (7, 300, 300)])
@pytest.mark.parametrize("product", [np.matmul, lambda a, b: (b.T @ a.T).T])
def test_a_products_maximum_is_one_of_its_entries(shape, product):
    def winners(a, b):
        z = product(a, b)
        return [(z == z.max(axis, keepdims=True)).sum(axis) for axis in (0, 1)]

    rng = np.random.default_rng(0)
    for counts in run(winners, rng.normal(size=shape[:2]), rng.normal(size=shape[1:])):
        np.testing.assert_array_equal(counts, 1)
