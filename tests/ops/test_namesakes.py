"""Every function that has a namesake in NumPy or SciPy gives the library's own answer."""

import copy
import inspect

import numpy as np
import pytest
import scipy.linalg
import scipy.special
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import minigrad as mg
from minigrad import Value
from minigrad.core.signatures import parameters
from minigrad.core.trees import leaves, mapped
from minigrad.ops.pairs import Complex
from minigrad.ops.registry import FROM_NUMPY
from tests.ops.namesakes import ENTRIES, OURS, Draws, methods_of
from tests.ops.samples import sweep

pytestmark = pytest.mark.filterwarnings("ignore")

# The options that we lack, each with a setting other than its default.
REFUSED = {
    **dict.fromkeys(("out", "mean", "weights"), np.ones(1)),
    **dict.fromkeys(("hermitian", "allow_singular", "descending"), True),
    **{"where": False, "initial": 1.0, "order": "F", "interpolation": "lower", "newshape": -1},
    **dict.fromkeys(("bias", "ddof"), 1),  # of corrcoef, before NumPy 2.4
}
EXTRAS = {"constant_values", "dtype", "casting", "keepdims"}  # which a signature may not show
# These have the one sensible answer to some calls that their namesakes refuse.
LENIENT = {
    *("sort", "clip", "roll", "eigvalsh", "pinv", "scipy.solve_triangular", "scipy.cho_solve"),
    *("fftshift", "ifftshift"),
    *("scipy.multivariate_normal_gen.pdf", "scipy.multivariate_normal_gen.logpdf"),
}
WRITERS = np.add.at, np.fill_diagonal  # test_everyday.py checks what they write
ALWAYS_ANSWERED = {
    *("norm_gen.cdf", "norm_gen.sf", "norm_gen.logcdf", "norm_gen.logsf"),
    *("expon_gen.logsf", "weibull_min_gen.logsf"),
}
ERRORS = ValueError, TypeError, IndexError, ZeroDivisionError, RuntimeError, AttributeError


def name_of(function):
    owner = getattr(function, "__self__", None)
    owner = getattr(owner, "__name__", type(owner).__name__) + "." if owner else ""
    return ("scipy." if function in OURS else "") + owner + function.__name__


every_function = pytest.mark.parametrize("function", ENTRIES, ids=name_of)


def drawn_call(function, d):
    """Arguments by position up to some point, and then some of the others by keyword."""
    entry, known = ENTRIES[function], parameters(function)
    if not known or isinstance(function, np.ufunc):
        options = {name: entry[name](d) for name in entry.keys() & {"dtype"}}
        return [draw(d) for name, draw in entry.items() if name not in EXTRAS], options
    unnamed = [x for x in known if x.kind in (x.POSITIONAL_ONLY, x.VAR_POSITIONAL)]
    least = max([known.index(x) + 1 for x in unnamed if x.name in entry], default=0)
    args, taken = [], set()
    for x in known[: max(least, d.one(*range(len(known) + 1)))]:
        if x.kind > x.VAR_POSITIONAL or (x.name not in entry and function in OURS):
            break
        drawn = entry[x.name](d) if x.name in entry else x.default
        args += drawn if x.kind is x.VAR_POSITIONAL else [drawn]
        taken.add(x.name)
    optional = EXTRAS | {x.name for x in known if x.default is not x.empty}
    names = [x for x in entry if x not in taken and (x not in optional or d.one(True, False))]
    return args, {name: entry[name](d) for name in names}


def outcome(function, args, kwargs):
    try:
        return function(*args, **kwargs)
    except ERRORS as error:
        return error


def is_floats(x):
    return isinstance(x, np.ndarray) and x.dtype.kind == "f"


def on_values(function, args, kwargs):
    args, kwargs = mapped(lambda x: Value(x) if is_floats(x) else x, (args, kwargs))
    return mapped(
        lambda x: x.data if isinstance(x, (Value, Complex)) else x, function(*args, **kwargs)
    )


def on_arrays(transform):
    def run(function, args, kwargs):
        arrays = [x for x in leaves((args, kwargs)) if isinstance(x, np.ndarray)]

        def call(*stand_ins):
            rest = iter(stand_ins)
            given = mapped(lambda x: next(rest) if isinstance(x, np.ndarray) else x, (args, kwargs))
            return function(*given[0], **given[1])

        return transform(call, arrays) if arrays else call()

    return run


@on_arrays
def in_a_batch(call, arrays):
    rows = mg.vmap(call)(*(np.stack([x, x]) for x in arrays))
    return mapped(lambda x: x[1], rows)


@on_arrays
def compiled(call, arrays):
    function = mg.jit(call)
    return [function(*copy.deepcopy(arrays)) for _ in range(3)][-1]


def has_no_answer(function, given, run):
    """Where the library's answer is an accident of its code, and may differ between versions."""
    numbers = [x for x in given if isinstance(x, (np.ndarray, int, float)) and type(x) is not bool]
    name = name_of(function).removeprefix("scipy.")
    if name in ("cov", "corrcoef") and np.lib.NumpyVersion(np.__version__) < "2.2.0":
        return any(np.shape(x)[:-1] == (1,) for x in numbers)  # it never turned a lone row
    is_a_tail = name.endswith(("cdf", "sf")) and name not in ALWAYS_ANSWERED
    if is_a_tail or name.startswith("chi2"):  # whose answers for an infinite parameter disagree
        return any(np.isinf(x).any() for x in numbers[1:])
    if not all(map(np.size, numbers)):
        is_unset = name.startswith("irfft")  # NumPy reads memory that it has not written
        return is_unset or name in ("take", "bincount", "pinv", "logsumexp", "solve_triangular")
    if all(np.isfinite(x).all() for x in numbers):
        return False
    if name in ("dot", "inner", "multi_dot"):  # BLAS skips a lone 0, even beside a NaN
        return any(np.size(x) == 1 and x == 0 for x in numbers)
    if name == "logsumexp":  # a weight of 0 hides some infinities, and not others
        return any(not np.all(x) for x in numbers)
    if name in ("inv", "det", "slogdet", "solve", "matrix_power"):  # it depends on the pivots
        return run is compiled
    return name in ("beta_gen.pdf", "weibull_min_gen.pdf")  # which disagree with their logpdf


def check(function, seed, run):
    args, kwargs = drawn_call(function, Draws(seed))
    given, call = leaves((args, kwargs)), f"{name_of(function)}(*{args}, **{kwargs})"
    if has_no_answer(function, given, run):
        return
    expected = outcome(function, *copy.deepcopy((args, kwargs)))
    found = outcome(run, (OURS.get(function, function), *copy.deepcopy((args, kwargs))), {})
    if isinstance(expected, Exception):
        is_empty = any(not np.size(x) for x in given)
        assert isinstance(found, Exception) or is_empty or name_of(function) in LENIENT, call
        return
    if isinstance(found, mg.TraceError) and "writes into an array" in str(found):
        assert function in (np.nan_to_num, np.median, np.quantile, np.percentile, *WRITERS), call
        return  # for `copy=False` or `overwrite_input=True`, which `jit` refuses on a plain array
    if expected is None or not leaves(expected):  # as from `unstack` of no rows
        return
    assert not isinstance(found, Exception), f"{found!r} from {call}"
    if function.__name__ == "logcdf":  # which for counts may be 0 at parameters out of range
        expected = np.where(np.isnan(function.__self__.cdf(*args, **kwargs)), np.nan, expected)
    if function is np.nanstd:  # with no degrees of freedom, which for integers alone is infinite
        expected = np.where(np.isinf(expected), np.nan, expected)
    if function is scipy.linalg.cho_factor:  # whose other triangle is left open
        expected = (np.tril if expected[1] else np.triu)(expected[0]), expected[1]
    dtypes = [getattr(x, "dtype", None) for x in given + leaves(expected)]
    tolerance = 2e-5 if np.dtype("f4") in dtypes or kwargs.get("dtype") == "f4" else 1e-11
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert ours.shape == theirs.shape, f"shape from {call}"
        if function in (scipy.linalg.solve_triangular, scipy.linalg.cho_solve):
            ours, theirs = ours + 0 * ours, theirs + 0 * theirs  # BLAS may turn an infinity to NaN
        scale = np.abs(theirs[np.isfinite(theirs)] * 1.0).max(initial=1)
        assert np.allclose(ours, theirs, tolerance, tolerance * scale, True), (
            f"{ours} is not {theirs}, from {call}"
        )
        assert ours.dtype == theirs.dtype or has_our_dtype(function, ours), f"dtype from {call}"


def has_our_dtype(function, result):
    """A result with a gradient is a float, and neither a number nor SciPy widens float32."""
    is_scipys = function in OURS or getattr(scipy.special, function.__name__, None) is function
    if function in (np.quantile, np.percentile):
        return result.dtype == np.float64
    return result.dtype.kind == "f" and (is_scipys or function in (np.dot, np.inner, np.cov))


SEEDS = st.integers(0, 2**32)


@every_function
@given(seed=SEEDS)
def test_on_values(function, seed):
    check(function, seed, on_values)


@pytest.mark.parametrize("function", sweep(ENTRIES, 3), ids=name_of)
@settings(max_examples=settings().max_examples // 5)
@given(seed=SEEDS)
def test_in_a_batch(function, seed):
    check(function, seed, in_a_batch)


@pytest.mark.parametrize("function", sweep(ENTRIES, 7), ids=name_of)
@settings(max_examples=settings().max_examples // 12)
@given(seed=SEEDS)
def test_compiled(function, seed):
    check(function, seed, compiled)


def test_every_namesake_has_an_entry():
    numpys = [f for f in FROM_NUMPY if "minigrad" not in str(getattr(f, "__module__", ""))]
    assert [f for f in numpys if f not in ENTRIES] == []
    for name in mg.ops.__all__:
        theirs = getattr(np, name, None) or getattr(np.linalg, name, None)
        assert not callable(theirs) or theirs in ENTRIES, name
    for ours in (mg.scipy.special, mg.scipy.linalg, mg.scipy.stats):
        theirs = getattr(scipy, ours.__name__.rpartition(".")[2])
        for name, x in vars(ours).items():
            if name[0] != "_" and getattr(x, "__module__", "").startswith(ours.__name__):
                namesake = getattr(theirs, name)
                methods = methods_of(x).split() if inspect.isclass(x) else ()
                for function in [getattr(namesake, each) for each in methods] or [namesake]:
                    assert function in ENTRIES, name


@every_function
def test_an_entry_covers_the_whole_signature(function):
    known = [] if isinstance(function, np.ufunc) else parameters(function)
    names = {x.name for x in known if x.kind is not x.VAR_KEYWORD} - {"args"}
    assert names - set(ENTRIES[function]) <= set(REFUSED)


@every_function
def test_an_option_that_we_lack_is_refused(function):
    for name in {x.name for x in parameters(function)} & set(REFUSED) - set(ENTRIES[function]):
        for seed in range(6):
            d = Draws(seed)
            d.dtype = np.float64
            args, kwargs = drawn_call(function, d)
            if any(map(is_floats, leaves((args, kwargs)))):
                call = OURS.get(function, function), args, kwargs | {name: REFUSED[name]}
                assert isinstance(outcome(on_values, call, {}), Exception), (name, args, kwargs)


@pytest.mark.parametrize("mode", [lambda f: f, mg.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("options", [{}, {"sparse": True}, {"indexing": "ij"}, {"copy": True}])
def test_a_grid_that_is_no_copy_follows_its_coordinates(options, mode):
    def f(a):
        x = a * np.arange(1.0, 4)
        across, down = np.meshgrid(x, x[:2], **{"copy": False} | options)
        x *= 2
        return (across + down).sum()

    function = mode(mg.value_and_grad(f))
    assert [function(1.0) for _ in range(3)] == [(f(1.0), f(1.0))] * 3


@pytest.mark.parametrize("function", [x for x in ENTRIES if x not in OURS], ids=name_of)
def test_a_result_with_no_axes_is_an_array_where_numpys_is(function):
    """`+=` changes an array with no axes under all its names, and a scalar under one."""
    for seed in range(40):
        given = drawn_call(function, Draws(seed))
        if any(type(x) is np.ndarray and not x.shape for x in leaves(given)):
            continue
        theirs = outcome(function, *given)
        ours = outcome(function, *mapped(lambda x: Value(x) if is_floats(x) else x, given))
        if isinstance(ours, Value) and not ours.shape and not isinstance(theirs, Exception):
            assert ours.is_0d_array() == (type(theirs) is np.ndarray), given
