"""Ops that join, split, repeat and pad arrays."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.arrays import dtype_of, shape_of
from ..core.reading import as_array
from ..core.signatures import same
from ..core.standin import Array
from .indexing import along, take, with_axis
from .registry import composite
from .shapes import astype, broadcast_to, concatenate, copy, moveaxis, ravel, reshape, with_rank


@composite(np.hstack)
def hstack(arrays: Sequence[Array]) -> Array:
    """Join vectors end to end, or matrices side by side.

    >>> mg.hstack([Value(1.0), [2.0, 3.0]]).data
    array([1., 2., 3.])
    """
    parts = [with_rank(array, 1) for array in arrays]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0)


@composite(np.vstack)
def vstack(arrays: Sequence[Array]) -> Array:
    """Join vectors as rows, or matrices one below another.

    >>> mg.vstack([Value([1.0, 2.0]), [3.0, 4.0]]).shape
    (2, 2)
    """
    return concatenate([with_rank(array, 2) for array in arrays])


@composite(np.column_stack)
def column_stack(arrays: Sequence[Array]) -> Array:
    """Join vectors as columns, or matrices side by side.

    >>> mg.column_stack([Value([1.0, 2.0, 3.0]), np.ones(3)]).shape
    (3, 2)
    """
    parts = map(as_array, arrays)
    return concatenate([p if len(shape_of(p)) > 1 else reshape(p, (-1, 1)) for p in parts], 1)


@composite(np.append)
def _append(x: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([x, values], axis)


@composite(np.array_split)
def array_split(x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an axis at some positions, or into a number of nearly equal parts.

    >>> [part.shape for part in mg.array_split(Value(np.ones(5)), 2)]
    [(3,), (2,)]
    """
    axis = normalize_axis_index(axis, len(shape_of(x := as_array(x))))
    cuts = indices_or_sections
    if not np.iterable(cuts):
        if cuts < 1:
            raise ValueError(f"the number of parts must be 1 or more, not {cuts}")
        each, extra = divmod(x.shape[axis], int(cuts))
        cuts = [part * each + min(part, extra) for part in range(1, int(cuts))]
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


@composite(np.split)
def split(x: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an axis at some positions, or into a number of equal parts.

    >>> [part.shape for part in mg.split(Value(np.ones(5)), [1])]
    [(1,), (4,)]
    """
    parts = array_split(x, indices_or_sections, axis)
    if not np.iterable(indices_or_sections) and parts[0].shape != parts[-1].shape:
        length = sum(part.shape[axis] for part in parts)
        raise ValueError(
            f"an axis of length {length} has no equal division into {len(parts)}: use array_split"
        )
    return parts


@composite(np.tile)
def tile(x: Array, reps: Any) -> Array:
    """The whole of `x`, repeated a number of times along each axis.

    >>> mg.tile(Value([1.0, 2.0]), 2).data
    array([1., 2., 1., 2.])
    """
    reps = tuple(reps) if np.iterable(reps) else (reps,)
    x = with_rank(x, len(reps))
    shape = shape_of(x)
    pairs = list(zip((1,) * (len(shape) - len(reps)) + reps, shape))
    spaced = reshape(x, [n for length in shape for n in (1, length)])
    repeated = broadcast_to(spaced, [n for pair in pairs for n in pair])
    return copy(reshape(repeated, [times * length for times, length in pairs]))


@composite(np.repeat)
def repeat(x: Array, repeats: Any, axis: int | None = None) -> Array:
    """Each entry along an axis, repeated a number of times.

    >>> mg.repeat(Value([1.0, 2.0]), 2).data
    array([1., 1., 2., 2.])
    """
    x, axis = with_axis(x, axis)
    return take(x, np.arange(x.shape[axis]).repeat(repeats), axis)


@composite(np.roll)
def roll(x: Array, shift: Any, axis: Any = None) -> Array:
    """The entries shifted along some axes. Those that fall off the end come round to the start.

    >>> mg.roll(Value([1.0, 2.0, 3.0]), 1).data
    array([3., 1., 2.])
    """
    x = as_array(x)
    if axis is None:
        return copy(reshape(roll(ravel(x), shift, 0), shape_of(x)))
    axes: Any = normalize_axis_tuple(axis, len(shape_of(x)), allow_duplicate=True)
    for steps, line in np.broadcast(shift, axes):
        front, back = array_split(x, [-int(steps) % (x.shape[line] or 1)], line)
        x = concatenate([back, front], int(line))
    return x if axes else copy(x)


@composite(np.pad)
def pad(x: Array, pad_width: Any, mode: str = "constant", *, constant_values: Array = 0) -> Array:
    """`x` with a border: "constant", or its own entries by "edge", "reflect", "symmetric", "wrap".

    >>> mg.pad(Value([1.0, 2.0]), (1, 2)).data
    array([0., 1., 2., 0., 0.])
    """
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise ValueError(
            f"pad has no derivative for mode {mode!r}: "
            'use "constant", "edge", "reflect", "symmetric" or "wrap"'
        )
    if mode != "constant" and not same(constant_values, 0):
        raise ValueError(f"mode {mode!r} takes no constant_values")
    x = original = as_array(x)
    rank = len(shape_of(x))
    widths = np.broadcast_to(np.asarray(pad_width), (rank, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError(f"pad_width must hold integers of 0 or more, not {pad_width!r}")
    fills = broadcast_to(astype(constant_values, dtype_of(x)), (rank, 2))
    for axis, (before, after) in enumerate(widths.tolist()):
        if not before and not after:
            continue
        if mode == "constant":
            ahead, behind = x.shape[:axis], x.shape[axis + 1 :]
            first = broadcast_to(fills[axis, 0], (*ahead, before, *behind))
            last = broadcast_to(fills[axis, 1], (*ahead, after, *behind))
            x = concatenate([first, x, last], axis)
        else:
            positions: Any = np.arange(x.shape[axis])
            x = take(x, np.pad(positions, (before, after), mode), axis)  # type: ignore[call-overload]
    return copy(x) if x is original else x


@composite(np.atleast_3d)
def _atleast_3d(x: Array, *more: Array) -> Any:
    if more:
        return tuple(map(_atleast_3d, (x, *more)))
    x = with_rank(x, 2)
    return x if x.ndim > 2 else x[..., None]


@composite(np.dstack)
def dstack(arrays: Sequence[Array]) -> Array:
    """Join arrays along their third axis, which vectors and matrices are given.

    >>> mg.dstack([Value([1.0, 2.0, 3.0]), np.ones(3)]).shape
    (1, 3, 2)
    """
    return concatenate([_atleast_3d(array) for array in arrays], 2)


@composite(np.block)
def block(arrays: Any) -> Array:
    """Join nested lists of blocks: the innermost along the last axis, and so on outwards.

    >>> mg.block([[Value(np.eye(2)), np.ones((2, 1))], [np.ones(3)]]).shape
    (3, 3)
    """
    result, depth = _joined(arrays)
    return result if depth else copy(result)


def _joined(blocks: Any) -> tuple[Array, int]:
    """The array, and how deep the lists went."""
    if type(blocks) is tuple:
        raise TypeError("block arranges by lists alone: write [a, b] and not (a, b)")
    if type(blocks) is not list:
        return as_array(blocks), 0
    joined = [_joined(item) for item in blocks]
    if len({depth for _, depth in joined}) != 1:
        raise ValueError("block needs lists that are not empty, and all nested equally deep")
    depth = joined[0][1] + 1
    rank = max(depth, *(len(shape_of(part)) for part, _ in joined))
    return concatenate([with_rank(part, rank) for part, _ in joined], -depth), depth


@composite(np.hsplit)
def hsplit(x: Array, indices_or_sections: Any) -> list[Array]:
    """`split` between columns, or along a vector.

    >>> mg.hsplit(Value(np.ones((2, 4))), 2)[0].shape
    (2, 2)
    """
    return split(x, indices_or_sections, 1 if np.ndim(x) > 1 else 0)


@composite(np.vsplit)
def vsplit(x: Array, indices_or_sections: Any) -> list[Array]:
    """`split` between rows.

    >>> mg.vsplit(Value(np.ones((2, 4))), 2)[0].shape
    (1, 4)
    """
    if np.ndim(x) < 2:
        raise ValueError("vsplit needs two axes or more: for a vector, use split")
    return split(x, indices_or_sections, 0)


@composite(np.dsplit)
def dsplit(x: Array, indices_or_sections: Any) -> list[Array]:
    """`split` along the third axis.

    >>> mg.dsplit(Value(np.ones((1, 2, 4))), 2)[0].shape
    (1, 2, 2)
    """
    return split(x, indices_or_sections, 2)


@composite(np.unstack)
def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    """The slices along an axis, which `stack` would join again.

    >>> mg.unstack(Value([[1.0, 2.0]]), axis=1)
    (Value([1.]), Value([2.]))
    """
    return tuple(moveaxis(x, axis, 0))
