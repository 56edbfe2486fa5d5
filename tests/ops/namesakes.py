"""How to draw a call of each NumPy and SciPy function that minigrad answers for.

An entry gives every parameter of the library's signature, as a function of a `Draws`.
"""

import numpy as np
import scipy.linalg
import scipy.special
import scipy.stats

from minigrad.ops.registry import FROM_NUMPY, FROM_SCIPY
from minigrad.scipy import linalg, special, stats

ENTRIES = {}  # the library's function -> its parameters
OURS = {}  # the library's function -> ours, for one that does not hand its calls over


class Draws:
    """The choices for one call. Its arrays share a shape, a dtype and a taste for edges."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.dtype = self.one(np.float64, np.float32, np.float64, np.float32, np.int64)
        self.edges = self.one((), (), (np.nan,), (np.inf,), (np.inf, -np.inf, np.nan))
        self.shape = tuple(self.side() for _ in range(self.one(0, 1, 1, 2, 2, 3)))
        self.n, self.m, self.batch = self.side(), self.side(), self.one((), (), (2,))

    def one(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def side(self):
        return self.one(0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5)

    def array(self, *shape, low=-3, high=3, edges=True):
        """Eighths, so that sums are exact and ties are common. Now and then of another dtype."""
        dtype = self.one(*[self.dtype] * 7, np.float64)
        x = np.array(self.rng.integers(8 * low, 8 * high + 1, shape) / 8, dtype)
        if edges and self.edges and x.dtype.kind == "f":
            x = np.where(self.rng.random(shape) < 0.2, self.rng.choice(self.edges, shape), x)
        return x.astype(dtype)

    def axis(self):
        rank = max(len(self.shape), 1)
        return int(self.rng.integers(-rank, rank))

    def axes(self):
        rank = len(self.shape)
        some = tuple(self.rng.permutation(rank)[: self.rng.integers(rank + 1)].tolist())
        return self.one(None, some, *[self.axis()] * 2 * bool(rank))

    def positive_definite(self, *batch):
        root = self.rng.integers(-2, 3, (*batch, self.n, self.n))
        return (root @ root.mT + np.eye(self.n) + np.triu(root, 1) / 8).astype(self.dtype)


def entry(functions, module=np, /, **parameters):
    for name in functions.split():
        ENTRIES[getattr(module, name)] = parameters


def one(*choices):
    return lambda d: d.one(*choices)


def whole(low, high):
    return one(*range(low, high + 1))


def array(d):
    return d.array(*d.shape)


def beside(d):
    """An array or a Python number that broadcasts against the first."""
    shape = [d.one(n, n, 1) for n in d.shape[d.one(0, 0, 1) :]]
    return d.one(d.array(*shape), d.array(*shape), d.array(*shape), 2, 0.5, 0)


def several(d):
    return [array(d) for _ in range(d.one(1, 2, 3))]


def vector(d):
    return d.array(d.n)


def matrices(d):
    return d.array(*d.batch, d.n, d.m)


def squares(d):
    return d.array(*d.batch, d.n, d.n)


def finite(d):
    """LAPACK may never return from a singular value decomposition with an infinity in it."""
    return d.array(*d.batch, d.n, d.m, edges=False)


def right_side(d):
    return d.array(*d.one((d.n,), (d.n, d.m)))


def or_none(draw):
    return lambda d: d.one(None, draw(d))


FLAG, DTYPE, AXIS, AXES = one(True, False), one(None, "f4", "f8"), Draws.axis, Draws.axes
CASTING = one("same_kind", "unsafe")
CUTS = one(1, 2, 3, [1], [1, 3], [2, 1], [-1], [])

for ufunc in [*FROM_NUMPY, *(getattr(scipy.special, name) for name in FROM_SCIPY)]:
    if isinstance(ufunc, np.ufunc):
        ENTRIES[ufunc] = dict(zip(("x1", "x2", "x3")[: ufunc.nin], (array, beside, beside)))
ENTRIES[np.logaddexp.reduce] = dict(array=array, axis=AXIS, dtype=DTYPE, keepdims=FLAG)
entry("matmul", x1=lambda d: d.one(vector(d), squares(d)), x2=right_side)

entry("sum mean prod nansum nanmean", a=array, axis=AXES, dtype=DTYPE, keepdims=FLAG)
entry("max min amax amin nanmax nanmin ptp", a=array, axis=AXES, keepdims=FLAG)
entry(
    "var std nanstd",
    a=array,
    axis=AXES,
    dtype=DTYPE,
    ddof=whole(0, 2),
    keepdims=FLAG,
    correction=one(1),
)
entry("cumsum cumprod", a=array, axis=or_none(AXIS), dtype=DTYPE)
entry("median", a=array, axis=AXES, overwrite_input=FLAG, keepdims=FLAG)
entry("sort", a=array, axis=or_none(AXIS), kind=one(None, "heapsort"), stable=FLAG)
entry("diff", a=array, n=whole(0, 3), axis=AXIS, prepend=array, append=one(1.5))
entry("round around", a=array, decimals=whole(-1, 2))
entry("sinc", x=array)
entry("real imag", val=array)
entry("angle", z=array, deg=FLAG)
ENTRIES[np.logaddexp.accumulate] = dict(array=array, axis=AXIS, dtype=DTYPE)
ENTRIES[np.add.at] = dict(a=array, indices=one(0, [0, 0, -1], slice(1), ([0, 0], 0)), b=beside)
entry("fill_diagonal", a=array, val=lambda d: d.one(2.5, vector(d)), wrap=FLAG)
entry(
    "select",
    condlist=lambda d: [array(d) > 0, array(d) > 0],
    choicelist=lambda d: [array(d), beside(d)],
    default=one(2, 0.5),  # NumPy hands over no call for this argument alone
)
entry("broadcast_arrays", args=lambda d: [array(d), beside(d)], subok=FLAG)
entry("vecdot", np.linalg, x1=array, x2=beside, axis=AXIS)
NORM = one(None, "backward", "ortho", "forward")
entry(
    "fft ifft rfft irfft",
    np.fft,
    a=lambda d: d.array(*d.shape, edges=False),
    n=one(None, 0, 1, 3, 4, 7),
    axis=AXIS,
    norm=NORM,
)
entry(
    "fft2 ifft2 rfft2 irfft2",
    np.fft,
    a=finite,
    s=one(None, (3, 4), (-1, 5), (2, -1)),
    axes=one((-2, -1), (1, 0), (0, -1)),
    norm=NORM,
)
entry("fftshift ifftshift", np.fft, x=array, axes=AXES)
entry("where", condition=beside, x=array, y=beside)
entry("clip", a=array, a_min=or_none(beside), a_max=or_none(beside), min=beside, max=beside)
entry("nan_to_num", x=array, copy=FLAG, nan=one(1.5), posinf=one(None, 9), neginf=one(-9.0))

entry(
    "reshape",
    a=array,
    shape=lambda d: d.one(-1, (1, -1), d.shape[::-1]),
    order=one("C"),
    copy=one(True),
)
entry("transpose", a=array, axes=lambda d: d.one(None, d.rng.permutation(len(d.shape)).tolist()))
entry("broadcast_to", array=array, shape=lambda d: (2, *d.shape), subok=FLAG)
entry("copy", a=array, order=one("C", "K"), subok=FLAG)
entry("astype", x=array, dtype=one("f4", "f8", bool), copy=FLAG, device=one(None, "cpu"))
entry("swapaxes", a=array, axis1=AXIS, axis2=AXIS)
entry("moveaxis", a=array, source=AXIS, destination=AXIS)
entry("expand_dims", a=array, axis=one(0, -1, 1, (0, 2)))
entry("ravel", a=array, order=one("C"))
entry("squeeze", a=array, axis=AXES)
entry("flip", m=array, axis=AXES)
entry("flipud fliplr", m=array)
entry("atleast_1d atleast_2d atleast_3d", arys=several)
entry("concatenate", arrays=several, axis=or_none(AXIS), dtype=DTYPE, casting=CASTING)
entry("stack", arrays=several, axis=AXIS, dtype=DTYPE, casting=CASTING)
entry("hstack vstack", tup=several, dtype=DTYPE, casting=CASTING)
entry("dstack column_stack", tup=several)
entry("block", arrays=lambda d: d.one(array(d), several(d), [several(d)] * 2))
entry("append", arr=array, values=array, axis=or_none(AXIS))
entry("split array_split", ary=array, indices_or_sections=CUTS, axis=AXIS)
entry("hsplit vsplit dsplit", ary=array, indices_or_sections=CUTS)
entry("unstack", x=array, axis=AXIS)
entry("tile", A=array, reps=one(0, 2, (2, 1), (1, 2, 1, 2)))
entry("repeat", a=array, repeats=one(0, 2, [1, 0, 2], [2]), axis=or_none(AXIS))
entry("roll", a=array, shift=one(0, 1, -7, (1, 2)), axis=AXES)
entry(
    "pad",
    array=array,
    pad_width=one(0, 1, (0, 4), ((1, 0), (2, 1))),
    mode=one("constant", "edge", "reflect", "symmetric", "wrap"),
    constant_values=one(1.5, (1, 2)),
)
entry(
    "take",
    a=array,
    indices=one(0, -1, [1, 1], [[0], [7]], []),
    axis=or_none(AXIS),
    mode=one("raise", "wrap", "clip"),
)
entry(
    "take_along_axis",
    arr=array,
    indices=lambda d: d.rng.integers(-1, 2, d.shape),
    axis=or_none(AXIS),
)
entry("tril triu", m=array, k=whole(-2, 2))
entry("diag", v=array, k=whole(-2, 2))
entry("diagonal", a=array, offset=whole(-2, 2), axis1=AXIS, axis2=AXIS)
entry("trace", a=array, offset=whole(-2, 2), axis1=AXIS, axis2=AXIS, dtype=DTYPE)

entry("dot", a=array, b=lambda d: d.one(beside(d), array(d).T))
entry("inner vdot outer kron", a=array, b=beside)
entry("tensordot", a=array, b=array, axes=one(0, 1, 2, (0, 0), ([0, 1], [0, 1])))
entry("polyval", p=vector, x=beside)
entry(
    "cross",
    a=lambda d: d.array(3, 3),
    b=lambda d: d.array(*d.one((3,), (3, 3))),
    **dict.fromkeys(("axisa", "axisb", "axisc", "axis"), one(0, -1)),
)
SUMS = "...j,...j", "ij,kj->ik", "ij,jk", "ii,ij->j", "ij,kl->", "ij,ij->i", "i,j", "ijk,ijl->kl"
entry(
    "einsum",
    operands=lambda d: d.one(
        *[[d.one(*SUMS), array(d), array(d)]] * 3,
        ["i,ij,j", vector(d), d.array(d.n, d.n), vector(d)],
    ),
    optimize=one(False),
    dtype=one(None, "f8"),
)

entry(
    "linspace",
    start=array,
    stop=beside,
    num=whole(0, 4),
    endpoint=FLAG,
    retstep=FLAG,
    dtype=DTYPE,
    axis=one(0, -1),
    device=one(None, "cpu"),
)
entry("meshgrid", xi=several, copy=FLAG, sparse=FLAG, indexing=one("xy", "ij"))


def rising(d, count):
    return (np.cumsum(d.rng.integers(1, 3, count)) - 3).astype(d.one(d.dtype, np.float64))


entry(
    "interp",
    x=array,
    xp=lambda d: rising(d, d.n),
    fp=vector,
    left=one(None, 7.0, np.nan),
    right=one(None, np.inf),
    period=one(None, None, 0, 11.5, -11.5),
)
entry("trapezoid", y=array, x=lambda d: d.one(None, array(d), vector(d)), dx=one(0.5), axis=AXIS)
entry(
    "gradient",
    f=array,
    varargs=lambda d: d.one([], [0.5], [rising(d, n) + d.one(0, np.float64(2e9)) for n in d.shape]),
    axis=AXES,
    edge_order=whole(1, 2),
)
entry("correlate convolve", a=vector, v=lambda d: d.array(d.m), mode=one("valid", "same", "full"))
entry("average", a=array, axis=AXES, weights=or_none(array), returned=FLAG, keepdims=FLAG)


def observed(d):
    return d.array(*d.one((d.m,), (d.n, d.m), (d.m, d.m)))


entry(
    "cov",
    m=observed,
    y=or_none(observed),
    rowvar=FLAG,
    bias=FLAG,
    ddof=one(None, 0, 2),
    fweights=or_none(lambda d: d.rng.integers(0, 4, d.m)),
    aweights=or_none(lambda d: d.array(d.m, low=0, edges=False)),
    dtype=DTYPE,
)
entry("corrcoef", x=observed, y=or_none(observed), rowvar=FLAG, dtype=DTYPE)
METHODS = one(
    *("linear", "lower", "higher", "midpoint", "nearest", "hazen", "weibull", "inverted_cdf"),
    *("averaged_inverted_cdf", "closest_observation", "interpolated_inverted_cdf"),
    *("median_unbiased", "normal_unbiased"),
)
for name, top in (("quantile", 1), ("percentile", 100)):
    entry(
        name,
        a=array,
        q=lambda d, top=top: d.one(0, top, top / 2, top / 4, np.array([0, 0.375, 1]) * top, -1),
        axis=AXES,
        overwrite_input=FLAG,
        method=METHODS,
        keepdims=FLAG,
    )
entry(
    "bincount",
    x=lambda d: d.rng.integers(0, 4, d.n),
    weights=or_none(vector),
    minlength=whole(-1, 5),
)

entry("inv det slogdet", np.linalg, a=squares)
entry("solve", np.linalg, a=squares, b=right_side)
entry("matrix_power", np.linalg, a=squares, n=whole(-2, 5))
entry("cholesky", np.linalg, a=lambda d: d.positive_definite(*d.batch), upper=FLAG)
entry("eigh eigvalsh", np.linalg, a=squares, UPLO=one("L", "U", "u"))
entry("svd", np.linalg, a=finite, full_matrices=FLAG, compute_uv=FLAG)
entry("svdvals", np.linalg, x=finite)
entry("qr", np.linalg, a=matrices, mode=one("reduced", "complete", "r"))
entry("pinv", np.linalg, a=finite, rcond=one(None, 0.3), rtol=one(None, 0.3))
entry(
    "lstsq",
    np.linalg,
    a=lambda d: d.array(d.n, d.m, edges=False) + d.one(0, 2000),
    b=right_side,
    rcond=one(None, -1, 0, 0.3, 2),
)
entry("multi_dot", np.linalg, arrays=lambda d: [vector(d), d.array(d.n, d.m), d.array(d.m, 2)])
entry(
    "norm",
    np.linalg,
    x=array,
    ord=lambda d: d.one(
        None, 0, 1, -1, 3, 0.5, np.inf, -np.inf, "fro", *[2, -2, "nuc"] * (not d.edges)
    ),
    axis=AXES,
    keepdims=FLAG,
)


def scipys(functions, ours, theirs, /, **parameters):
    entry(functions, theirs, **parameters)
    OURS.update({getattr(theirs, name): getattr(ours, name) for name in functions.split()})


scipys("polygamma", special, scipy.special, n=whole(0, 3), x=array)
scipys("softmax log_softmax", special, scipy.special, x=array, axis=AXES)
scipys(
    "logsumexp",
    special,
    scipy.special,
    a=lambda d: np.atleast_1d(array(d)),
    axis=AXES,
    b=or_none(beside),
    keepdims=FLAG,
    return_sign=FLAG,
)


def triangle(d):
    return d.array(d.n, d.n, edges=False)


SOLVING = dict(b=right_side, overwrite_b=FLAG, check_finite=FLAG)
scipys(
    "solve_triangular",
    linalg,
    scipy.linalg,
    a=triangle,
    trans=one(0, 1, 2, "N", "T", "C"),
    lower=FLAG,
    unit_diagonal=FLAG,
    **SOLVING,
)
scipys(
    "cho_solve",
    linalg,
    scipy.linalg,
    c_and_lower=lambda d: (d.positive_definite(), FLAG(d)),
    **SOLVING,
)
scipys(
    "cholesky cho_factor",
    linalg,
    scipy.linalg,
    a=Draws.positive_definite,
    lower=FLAG,
    overwrite_a=FLAG,
    check_finite=FLAG,
)
scipys("expm", linalg, scipy.linalg, A=lambda d: d.array(*d.batch, d.n, d.n, edges=False))


def parameter(d):
    return d.one(d.array(*d.shape, low=0), d.array(*d.shape, low=0, high=1), 1, 2, 0.5, -1)


def methods_of(family):
    return " ".join(name for name in dir(family) if name[0] != "_")


for name, family in vars(stats).items():
    theirs = getattr(scipy.stats, name, None) if name[0] != "_" else None
    if isinstance(theirs, (scipy.stats.rv_continuous, scipy.stats.rv_discrete)):
        shapes = dict.fromkeys((theirs.shapes or "").replace(",", "").split(), parameter)
        if isinstance(theirs, scipy.stats.rv_discrete):
            given = dict(k=array, **shapes, loc=one(0, -1))
        else:
            given = dict(x=array, **shapes, loc=one(0, -1, 0.5), scale=parameter)
        scipys(methods_of(family), family, theirs, **given)

SHARES = dict(q=lambda d: d.array(*d.shape, low=0, high=1), loc=beside, scale=parameter)
scipys("ppf", stats.norm, scipy.stats.norm, **SHARES)

scipys(
    "pdf logpdf",
    stats.multivariate_normal,
    scipy.stats.multivariate_normal,
    x=lambda d: d.array(*d.batch, d.n or 1, edges=False),
    mean=lambda d: d.array(d.n or 1, edges=False),
    cov=lambda d: d.one(2.0, d.array(d.n or 1, low=1, edges=False), np.eye(d.n or 1) + 0.5),
)
scipys(
    "pdf logpdf",
    stats.dirichlet,
    scipy.stats.dirichlet,
    x=lambda d: np.array(
        d.one([0.25, 0.25, 0.5], [0, 0.5], [[0.5, 0], [0.25, 1]], [1, 1]), d.dtype
    ),
    alpha=lambda d: d.array(3, low=0, edges=False),
)
