"""The library's random state: a key and a counter.

Draws are a hash of the two, made of integer array ops, so NumPy and compiled code draw alike.
"""

import math
import os
from contextvars import ContextVar
from typing import Any

import numpy as np

from .core.standin import Array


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


def uniform(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """Numbers from 0 up to but not including 1. Unlike `np.random`, this works under `jit`.

    >>> mg.random.uniform((2, 3)).shape
    (2, 3)
    """
    digits = np.finfo(dtype).nmant + 1
    bits = _mixed(_next_key() + np.arange(math.prod(shape), dtype=np.uint64) * _STRIDE)
    return ((bits >> (64 - digits)).astype(dtype) * 2.0**-digits).reshape(shape)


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
