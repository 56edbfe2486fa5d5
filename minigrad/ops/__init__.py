"""The ops, each defined once: a forward function and its derivative, as NumPy expressions."""
# ruff: noqa: F401, I001

import typing as _typing

from . import fourier, linalg, registry
from .arithmetic import abs, add, divide, multiply, negative, power, reciprocal, square, subtract
from .arithmetic import ceil, floor, floor_divide, mod, round, sign, trunc
from .choice import clip, fmax, fmin, maximum, minimum, relu, select, where
from .elementwise import cbrt, exp, exp2, expm1, log, log1p, log2, log10, logaddexp, sqrt
from .elementwise import arccos, arcsin, arctan, arctan2, cos, hypot, sin, tan
from .elementwise import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from .elementwise import erf, gelu, sigmoid, softplus
from .factors import eigh, eigvalsh, qr, svd, svdvals
from .indexing import diag, diagonal, take, take_along_axis, trace, tril, triu
from .joining import block, column_stack, dstack, hstack, pad, repeat, roll, tile, vstack
from .joining import array_split, dsplit, hsplit, split, unstack, vsplit
from .linalg import cholesky, det, inv, lstsq, matrix_power, norm, pinv, slogdet, solve
from .products import cross, dot, einsum, inner, kron, matmul, multi_dot, outer, polyval, tensordot
from .products import vecdot
from .reductions import log_softmax, logsumexp, max, mean, min, ptp, softmax, std, sum, var
from .scans import cumprod, cumsum, diff, median, prod, sort
from .shapes import expand_dims, flip, moveaxis, ravel, reshape, squeeze, swapaxes, transpose
from .shapes import astype, broadcast_arrays, broadcast_to, concatenate, copy, stack
from .signals import convolve, correlate, interp, meshgrid, sinc, trapezoid
from .statistics import average, bincount, corrcoef, cov, percentile, quantile
from .statistics import nan_to_num, nanmax, nanmean, nanmin, nanstd, nansum

if not _typing.TYPE_CHECKING:  # a type checker follows the imports above
    __all__ = [*registry.FUNCTIONS, "linalg"]
