"""Every native op against NumPy, at NaN, infinities, signed zeros, denormals and extremes."""

import itertools
import operator

import numpy as np
import pytest

import minigrad as mg
from minigrad.compiler.ir import canonical_dtype
from minigrad.compiler.kernels import maths
from minigrad.compiler.native.runner import CHECK_FAILED
from minigrad.core import overridables
from tests.compiler.native import build, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOATS = [np.dtype(code) for code in "fd"]
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]
UFUNCS = {f.__name__: f for f in vars(np).values() if isinstance(f, np.ufunc)}
EXPONENTS = [0, 1, 2, 3, 4, 1.0, 2.0, 3.0, 4.0, 0.5, -0.5, -1.0, -2.0, 1.5]


def edges(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        i = np.iinfo(dtype)
        sizes = {0, 1, 2, 7, i.bits - 1, i.bits, 2**24 + 1, 2**53 + 1, i.max // 2 + 1, i.max}
        numbers = {i.min, *sizes, *(-size for size in sizes)}
        return np.array(sorted(n for n in numbers if i.min <= n <= i.max), dtype)
    f = np.finfo(dtype)
    small = [0, f.smallest_subnormal, f.tiny / 2, f.tiny, np.sqrt(f.tiny) / 64, f.eps / 4]
    middling = [0.5, 1 - f.epsneg, 1, 1.5, 2, 2.5, 3, 20, 41, 1e6]
    ends_of_exp = [np.log(f.max) - 0.01, np.log(f.max) + 0.01, -np.log(f.tiny) + 2]
    ends_of_integers = [2.0**bits for size in (8, 16, 32, 64) for bits in (size - 1, size)]
    large = [np.sqrt(f.max) * 64, f.max / 2, f.max, np.inf, np.nan]
    sizes = np.array(small + middling + ends_of_exp + ends_of_integers + large, dtype)
    return np.concatenate([sizes, -sizes])


def pairs(dtype):
    return [grid.flatten() for grid in np.meshgrid(edges(dtype), edges(dtype))]


def differ(found, expected, signed_zeros=True):
    """Where they do. Finite floats may be 4 ulp apart: our bound of 3, and 1 for NumPy."""
    found, expected = np.asarray(found), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype.kind != "f":
        return found != expected
    ulp = 2 * np.spacing(abs(expected) / 2)  # the largest float has no spacing of its own
    close = (found == expected) | (abs(found - expected) <= 4 * ulp)
    same_sign = (np.signbit(found) == np.signbit(expected)) | (not signed_zeros) & (expected == 0)
    return ~np.where(np.isnan(expected), np.isnan(found), close & same_sign)


def assert_native_and_right(functions, *inputs, signed_zeros=True):
    def everything(*inputs):
        return [function(*inputs) for function in functions.values()]

    assert "call" not in build(everything, *inputs)[0].describe()
    faults = {}
    for name, found, expected in zip(functions, run(everything, *inputs), everything(*inputs)):
        if (wrong := differ(found, expected, signed_zeros)).any():
            faults[name] = [array[wrong][:3].tolist() for array in (*inputs, found, expected)]
    assert not faults


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_elementwise_ops(target, dtype):
    functions = {
        name: lambda *inputs, f=f: f(*inputs[: f.nin])
        for name, f in UFUNCS.items()
        if maths.has_kernel(name, dtype)
    }
    for name in functions.keys() & {"fmax", "fmin"}:  # C leaves the sign of a tie of zeros open
        functions[name] = lambda x, y, f=UFUNCS[name]: f(x, y) + dtype.type(0)
    functions["where"] = lambda x, y: np.where(x, y, x)
    for other in DTYPES if dtype.kind != "f" else [np.dtype(bool), *FLOATS]:
        functions[f"to {other}"] = lambda x, y, other=other: x.astype(other)
    assert_native_and_right(functions, *pairs(dtype))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_erf(dtype):
    assert_native_and_right({"erf": overridables.erf}, edges(dtype))


@pytest.mark.parametrize("power", [operator.pow, np.power])
@pytest.mark.parametrize("dtype", [np.dtype("i1"), np.dtype("u8"), *FLOATS], ids=str)
def test_powers_of_arrays(dtype, power):
    exponents = [y for y in EXPONENTS if dtype.kind == "f" or type(y) is float or y]
    exponents += [np.float32(0.5), np.array(0.5), np.array([0.5])]
    # NumPy 2.1's own `**` keeps float32 for an exponent with no axes, so that is left to NumPy.
    one = np.ones(1, dtype)
    exponents = [
        y
        for y in exponents
        if type(y) is not np.ndarray or power(one, y).dtype == np.power(one, y).dtype
    ]
    functions = {repr(y): lambda x, y=y: power(x, y) for y in exponents}
    assert_native_and_right(functions, edges(dtype))


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("length", [1, 2])
def test_reductions(dtype, length):
    rows = np.stack(pairs(dtype)[:length], axis=1)

    def along_rows(*names):
        return {name: lambda x, name=name: getattr(np, name)(x, axis=1) for name in names}

    functions = along_rows("sum", "prod", "all", "any", "argmax", "argmin", "mean", "var", "std")
    assert_native_and_right(functions, rows)
    # Which of 0 and -0 wins a tie depends, in NumPy too, on how the array is laid out.
    extremes = along_rows("max", "min") | {"clip": lambda x: np.clip(x, x[:, :1], x[:, -1:])}
    assert_native_and_right(extremes, rows, signed_zeros=False)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("filler", [-0.0, 1.0])
def test_long_reductions_with_one_odd_entry(target, dtype, filler):
    rows = np.full((len(edges(dtype)), 1031), filler, dtype)
    rows[np.arange(len(rows)), np.linspace(0, 1030, len(rows), dtype=int)] = edges(dtype)
    names = "sum", "prod", "argmax", "argmin"
    functions = {name: lambda x, name=name: getattr(np, name)(x, axis=1) for name in names}
    assert_native_and_right(functions, rows)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("depth", [1, 2])
def test_products(dtype, depth):
    columns = np.tile(np.array([0.0, -0.0, 1, -1, np.inf, np.nan], dtype), (depth, 1))
    rows = np.zeros((len(edges(dtype)), depth), dtype)
    rows[:, 0] = edges(dtype)
    assert_native_and_right({"matmul": lambda x: x @ columns}, rows)


@pytest.mark.parametrize("order", [None, 0, 1, 3, -1, np.inf, -np.inf])
def test_norms(order):
    rows = np.stack(pairs(FLOATS[0]), axis=1)
    assert_native_and_right({"norm": lambda x: np.linalg.norm(x, order, axis=1)}, rows)


def hands_over_or_agrees(function, ordinary, cases):
    """Compile for ordinary arguments, and run each case. Gives those that were handed over."""
    program, (result,) = build(lambda *args: [function(*args)], *ordinary)
    assert "call" not in program.describe()
    found, handed_over = np.empty(result.shape, canonical_dtype(result.dtype)), []
    for case in cases:
        if status := program.run([], None, *case, found):
            assert status == CHECK_FAILED
            handed_over.append(case)
        else:
            assert not differ(found, np.asarray(function(*case), found.dtype)).any(), case
    return handed_over


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("whole", INTEGERS, ids=str)
def test_a_float_that_no_integer_holds_is_left_to_numpy(dtype, whole):
    numbers = np.concatenate([edges(dtype), np.nextafter(edges(dtype), 0)])
    cases = [(np.array([1, number, 1], dtype),) for number in numbers]
    left = hands_over_or_agrees(lambda x: x.astype(whole), [np.ones(3, dtype)], cases)
    limits = np.iinfo(whole)
    outside = [n for n in numbers.tolist() if not limits.min <= n < limits.max + 1]
    np.testing.assert_array_equal([x[1] for (x,) in left], outside)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_an_exponent_that_is_an_input(dtype):
    for kind, power in itertools.product([float, dtype.type], [operator.pow, np.power]):
        cases = [(edges(dtype), kind(y)) for y in EXPONENTS]
        assert not hands_over_or_agrees(power, cases[-1], cases)


def scalars(kind):
    return [kind(number) for number in edges(np.dtype(kind))]


@pytest.mark.parametrize("power", [operator.pow, np.power])
@pytest.mark.parametrize("kind", [float, np.float32, np.float64])
def test_powers_of_scalars(kind, power):
    cases = [(x,) for x in scalars(kind)]
    for y in (2, 3, 4, 0.5, -0.5, -1, -2):
        left = hands_over_or_agrees(lambda x, y=y: power(x, y), [kind(2)], cases)
        assert (kind(3),) not in left


ARITHMETIC = "add", "sub", "mul", "truediv"


@pytest.mark.parametrize(
    ("kinds", "names"),
    [
        ((float, float), (*ARITHMETIC, "pow", "lt", "eq")),
        ((int, float), (*ARITHMETIC, "pow", "lt", "eq")),
        ((int, int), (*ARITHMETIC, "rshift", "xor")),
        ((np.float32, float), (*ARITHMETIC, "pow", "lt", "eq")),
    ],
)
def test_operators_on_numbers(kinds, names):
    cases = [*itertools.product(*map(scalars, kinds)), (kinds[0](2**53 + 1), kinds[1](2**53))]
    for name in names:
        ordinary = [kind(2) for kind in kinds]
        left = hands_over_or_agrees(getattr(operator, name), ordinary, cases)
        assert tuple(kind(1) for kind in kinds) not in left


def test_a_label_that_no_integer_holds_does_not_become_a_class():
    table = np.arange(3.0)
    pick = mg.jit(lambda table, labels: table[labels.astype(np.int32)])
    for _ in range(3):
        assert pick(table, np.array([2.0, 1.0])).tolist() == [2, 1]
    wrong = np.array([2.0**32, 1.0])  # its low bits are those of class 0
    with pytest.raises(IndexError):
        pick(table, wrong)


def test_a_number_too_large_for_the_other_choice():
    def choose(x):
        try:
            return np.where(x > 0, x, 300)
        except OverflowError:  # in newer versions of NumPy
            return x

    compiled, x = mg.jit(choose), np.arange(3, dtype=np.uint8)
    for _ in range(3):
        np.testing.assert_array_equal(compiled(x), choose(x))


def test_casts_that_stay_out_of_range_are_not_traced_for_ever():
    whole, x = mg.jit(lambda x: x.astype(np.int32)), np.array([1.0, 2.0])
    for turn in range(12):
        x[0] = np.nan if turn > 2 else 3
        np.testing.assert_array_equal(whole(x), x.astype(np.int32))
    assert whole.traces == 2


@pytest.mark.parametrize("function", [operator.mod, operator.floordiv])
@pytest.mark.parametrize("kind", [int, float])
def test_pythons_own_remainders_and_quotients(function, kind):
    compiled = mg.jit(function)
    for x, y in itertools.product([-7, 0, 6, 7, 2**40], [-3, -1, 1, 2, 9]):
        assert repr(compiled(kind(x), kind(y))) == repr(function(kind(x), kind(y)))
    assert compiled.compiles and "call" not in compiled.kernels()
    assert compiled(kind(-(2**63)), kind(-1)) == function(kind(-(2**63)), kind(-1))
    with pytest.raises(ZeroDivisionError):
        compiled(kind(1), kind(0))


def test_whole_powers_are_exact_beside_others(target):
    x, y = np.tile([10.0, 3.0, 2.5, -2.0], 16), np.arange(64) // 4 + np.tile([0, 0, 0.3, 0], 16)
    (found,) = run(lambda x, y: [x**y], x, y)
    assert found[y % 1 == 0].tolist() == [int(a) ** int(b) for a, b in zip(x, y) if not b % 1]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_logarithms_of_whole_powers_are_exact(target, dtype):
    n = np.arange(11, dtype=dtype)
    for found in run(lambda x, y: [np.log2(x), np.log10(y)], 2**n, 10**n):
        assert found.tolist() == n.tolist()


@pytest.mark.parametrize("written", [0, 1])
@pytest.mark.parametrize("same", [np.real, np.real_if_close, lambda x: x.conj(), np.conj])
def test_the_real_part_of_real_numbers_shares_their_memory_as_in_numpy(same, written):
    def f(x):
        both = (x := x * 2), same(x)
        both[written][0] = 5
        return np.stack(both)

    compiled, x = mg.jit(f), np.ones(2)
    for _ in range(3):
        np.testing.assert_array_equal(compiled(x), f(x))
    assert compiled.compiles == 1
