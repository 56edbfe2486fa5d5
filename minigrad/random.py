"""The library's random state: a key and a counter.

Draws are a hash of the two, made of integer array ops, so NumPy and compiled code draw alike.
"""

import math
import os
from contextvars import ContextVar
from typing import Any

import numpy as np

from .core.arrays import shape_of
from .core.checks import whole
from .core.overridables import gather, holds
from .core.presuming import presumed
from .core.reading import as_array, as_floats
from .core.standin import Array

Shape = int | tuple[int, ...]


class Stream:
    """Holds `words`, the key and the count of draws so far. It is replaced, never changed."""

    __slots__ = ("words",)

    def __init__(self, words: Array) -> None:
        self.words = words


def _mixed(bits: Array) -> Array:
    """Scramble 64-bit words, by the output function of SplitMix64 (Steele, Lea and Flood, 2014)."""
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB
    return bits ^ (bits >> 31)


_STRIDE = 0x9E3779B97F4A7C15
_HALF = 2**32 - 1  # the lower half of a word
_ONE_DRAW = np.array([0, 1], np.uint64)
SHARED = Stream(np.array([int.from_bytes(os.urandom(8)), 0], np.uint64))
stream: ContextVar[Stream] = ContextVar("stream", default=SHARED)  # a trace swaps in its own


def seed(n: int) -> None:
    """Fix the starting weights, dropout masks and shuffles that follow.

    >>> mg.seed(1)
    >>> first = mg.random.uniform((3,))
    >>> mg.seed(1)
    >>> bool((mg.random.uniform((3,)) == first).all())
    True
    """
    if not isinstance(n, (int, np.integer)):
        raise TypeError(f"a seed must be an integer, not {n!r}")
    stream.get().words = _mixed(np.array([int(n) % 2**64, 0], np.uint64))


def _next_words() -> Array:
    state = stream.get()
    words = state.words = state.words + _ONE_DRAW
    return words


def _next_key() -> Array:
    words = _next_words()
    return _mixed(words[:1] + words[1:] * _STRIDE)


def split(count: int) -> Array:
    """The words of this many new streams, from one draw."""
    keys = _mixed(_next_key() + np.arange(count, dtype=np.uint64)[:, None] * _STRIDE)
    return keys * _ONE_DRAW[::-1]


def _bits(shape: Shape) -> Array:
    """A word of 64 random bits for each entry, from one draw."""
    lengths = [whole("a length", n, 0) for n in (shape if np.iterable(shape) else [shape])]
    counts = np.arange(math.prod(lengths), dtype=np.uint64)
    return _mixed(_next_key() + counts * _STRIDE).reshape(lengths)


def _exponential(shape: Shape) -> Array:
    """Never 0 or infinite. In float64, where a compiled `log` differs too little to show."""
    return -np.log(((_bits(shape) >> 12).astype(np.float64) + 0.5) * 2.0**-52)


def uniform(shape: Shape = (), dtype: Any = np.float32) -> Array:
    """Numbers from 0 up to but not including 1. Unlike `np.random`, this works under `jit`.

    >>> mg.random.uniform((2, 3)).shape
    (2, 3)
    """
    digits = np.finfo(dtype).nmant + 1
    return (_bits(shape) >> (64 - digits)).astype(dtype) * 2.0**-digits


def normal(shape: Shape = (), dtype: Any = np.float32) -> Array:
    """Numbers with mean 0 and variance 1 from a bell curve (Box and Muller, 1958).

    >>> round(float(mg.random.normal((100, 100)).std()), 1)
    1.0
    """
    radius = np.sqrt(2 * _exponential(shape))
    return as_floats(radius * np.cos(2 * math.pi * uniform(shape, np.float64)), dtype)


def integers(low: int, high: int | None = None, shape: Shape = ()) -> Array:
    """Whole numbers from `low` up to but not including `high`, or from 0 up to `low`.

    >>> sorted(set(mg.random.integers(1, 4, (100,)).tolist()))
    [1, 2, 3]
    """
    low, high = (0, low) if high is None else (low, high)
    if not all(isinstance(end, (int, np.integer)) for end in (low, high)):
        raise TypeError(
            f"low and high must be integers, not {low!r} and {high!r}: write integers(n, shape=...)"
        )
    if not holds(low < high):
        raise ValueError(f"there is no integer from {low} up to {high}: high must be above low")
    first, last = _word(low), _word(high - 1)
    bits, widest = _bits(shape), np.subtract(last, first)
    offsets = (bits >> 1) % (np.minimum(widest, _HALF) + 1)
    if not presumed(widest <= _HALF):  # a remainder would favour the small numbers
        offsets = np.where(widest <= _HALF, offsets, _share_of(widest, bits))
    return np.add(offsets, first).astype(np.int64)


def _word(number: Any) -> Array:
    """An integer as 64 bits, which wrap round as they are added."""
    if type(number) in (int, np.uint64) and not -(2**63) <= number < 2**63:
        raise ValueError(f"{number} is beyond the range of int64")
    return (np.int64(number) if type(number) in (int, bool) else number).astype(np.uint64)


def _share_of(widest: Array, bits: Array) -> Array:
    """The whole part of `widest + 1` times a fraction of 128 bits, by long multiplication."""
    extra = _mixed(np.ravel(bits)).reshape(bits.shape)
    low, high, carry = (widest & _HALF) + 1, widest >> 32, 0
    for digit in (extra & _HALF, extra >> 32, bits & _HALF, bits >> 32):
        carry = digit * high + (carry >> 32) + ((digit * low + (carry & _HALF)) >> 32)
    return carry


def bernoulli(p: Array = 0.5, shape: Shape | None = None) -> Array:
    """Booleans, each True with probability `p`. They have the shape of `p` unless told.

    >>> mg.random.bernoulli([0.0, 1.0])
    array([False,  True])
    """
    p = as_floats(p)
    if not holds((p >= 0) & (p <= 1)):
        raise ValueError("p must be from 0 to 1: for logits, pass mg.sigmoid(logits)")
    draws = uniform(p.shape if shape is None else shape, np.float64)
    if np.broadcast_shapes(p.shape, draws.shape) != draws.shape:  # or entries would share a draw
        raise ValueError(f"p has shape {p.shape}, which does not broadcast to {draws.shape}")
    return draws < p


def categorical(logits: Array, axis: int = -1, shape: Shape | None = None) -> Array:
    """Class numbers, with the probabilities `softmax(logits, axis)`. It takes logits, as JAX does.

    The result has the logits' other axes, or a `shape` to which those broadcast.

    >>> mg.random.categorical([[0.0, -np.inf], [-np.inf, 0.0]])
    array([0, 1])
    """
    logits = np.moveaxis(as_floats(logits), axis, -1)
    top = logits.max(axis=-1, keepdims=True)
    if not holds(np.isfinite(top)):
        raise ValueError("each set of logits needs a finite one, and none that is NaN or +inf")
    rows = logits.shape[:-1] if shape is None else np.broadcast_shapes(shape)
    if np.broadcast_shapes(logits.shape[:-1], rows) != rows:
        raise ValueError(f"logits for shape {logits.shape[:-1]} do not broadcast to {rows}")
    # Each class waits for a random time, at its own rate. The first to be done is the draw.
    return np.argmax(logits - top - np.log(_exponential((*rows, logits.shape[-1]))), axis=-1)


def permutation(x: Array) -> Array:
    """The numbers below an integer in a random order, or the rows of an array.

    >>> sorted(mg.random.permutation(3).tolist())
    [0, 1, 2]
    """
    if not shape_of(rows := as_array(x)):
        return np.argsort(_bits(whole("the number to shuffle", x, 0)))
    return gather(rows, permutation(len(rows)))


def generator() -> "np.random.Generator":
    """A NumPy generator seeded by the next draw, for starting weights and the like.

    >>> mg.random.generator().normal(size=2).shape
    (2,)
    """
    return np.random.default_rng(int(_next_key()[0]))


def restart(bits: "np.random.BitGenerator") -> None:
    """Start a PCG64 from the next draw, in a fifth of the time that a new generator takes."""
    key, count = _next_words().tolist()
    start = ((key << 64) + count * (_STRIDE**2)) % 2**128
    state = {"state": start, "inc": _STRIDE}
    bits.state = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
