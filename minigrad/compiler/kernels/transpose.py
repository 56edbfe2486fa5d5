"""Copies that turn columns into rows, a square block at a time, by shuffles in registers."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir import INT64
from ..passes.fusion import Kernel
from .code import POINTER, Code, Function, KernelCode, Val, Vectors, lanes_for


def write_transposed(code: KernelCode, kernel: Kernel, source: Val, target: Val) -> None:
    (node,) = kernel.nodes
    reading, writing = node.args[0].window.strides, node.window.strides
    axis = reading.index(1) if 1 in reading else len(node.shape) - 2
    others = [i for i in range(len(node.shape) - 1) if i != axis]
    for plane in shared_jobs(code, kernel, [node.shape[i] for i in others]):
        for i, index in zip(others, plane):
            source = code.at(source, node.dtype, index, reading[i])
            target = code.at(target, node.dtype, index, writing[i])
        shape, strides = (node.shape[axis], node.shape[-1]), (reading[axis], reading[-1])
        copy_matrix(code, node.dtype, shape, source, strides, target, writing[axis])


def shared_jobs(code: KernelCode, kernel: Kernel, lengths: list[int]) -> Iterator[list[Any]]:
    """Write the loop over one part's share of a grid of jobs, and give each job's position."""
    count = math.prod(lengths)
    kernel.parts = min(kernel.parts, count)
    for job in code.range(*code.share(count, code.part, kernel.parts)):
        yield unravel(job, lengths)


def unravel(flat: Any, lengths: list[int]) -> list[Any]:
    """The position along each axis of the entry with this number."""
    indices = []
    for length in reversed(lengths):
        indices.append(flat % length if length > 1 else 0)
        if length > 1:
            flat = flat // length if type(flat) is int else flat / length
    return indices[::-1]


def _blocks(code: Code, length: Any, size: int) -> Iterator[tuple[Any, int]]:
    """Write a loop over blocks, and give each one's start and size.

    The last block steps back to overlap the one before, so that all have the same code. A length
    that is not a Python integer must be at least `size`.
    """
    if type(length) is int and (length <= size or length % size == 0):
        yield from ((i * size, min(size, length)) for i in code.range(0, max(1, length // size)))
    else:
        for index in code.range(0, code.integer(length + size - 1) / size):
            yield (index * size).intrinsic("smin", length - size), size


def copy_matrix(
    code: Code,
    dtype: np.dtype,
    shape: tuple[Any, int],
    source: Val,
    strides: tuple[int, int],
    target: Val,
    pitch: int,
) -> None:
    """Copy a matrix with any strides into rows that start `pitch` entries apart."""
    width = code.vectors.size // dtype.itemsize
    turned = strides[0] == 1 and strides[1] != 1 and shape[1] > 1
    if turned:  # the inner loop follows the source, so the prefetcher fetches what we will read
        for column, columns in _blocks(code, shape[1], width):
            for row, rows in _blocks(code, shape[0], width):
                start = code.at(code.at(source, dtype, row), dtype, column, strides[1])
                goal = code.at(code.at(target, dtype, row, pitch), dtype, column)
                block = _turned_block(code.vectors, dtype, rows, columns)
                code.call(block, [start, strides[1], goal, pitch])
    else:
        copy = _copied_rows(code.vectors, dtype, shape[1], strides[1])
        code.call(copy, [shape[0], source, strides[0], target, pitch])


@functools.lru_cache(256)
def _copied_rows(vectors: Vectors, dtype: np.dtype, columns: int, across: int) -> Function:
    code = Code(vectors, INT64, POINTER, INT64, POINTER, INT64)
    count, source, source_pitch, target, target_pitch = code.parameters
    for row in code.range(0, count):
        for column, size in _blocks(code, columns, vectors.size // dtype.itemsize):
            start = code.at(code.at(source, dtype, row * source_pitch), dtype, column, across)
            goal = code.at(code.at(target, dtype, row * target_pitch), dtype, column)
            code.store(code.load(start, dtype, size, across), goal, size)
    return code.finish(kind="rows")


@functools.cache
def _turned_block(vectors: Vectors, dtype: np.dtype, rows: int, columns: int) -> Function:
    code = Code(vectors, POINTER, INT64, POINTER, INT64)
    source, source_pitch, target, target_pitch = code.parameters
    lines = [
        code.load(code.at(source, dtype, source_pitch, i), dtype, rows) for i in range(columns)
    ]
    for i, line in enumerate(_turn(lines, rows)):
        code.store(line, code.at(target, dtype, target_pitch, i), columns)
    return code.finish(kind="turn")


def _turn(columns: list[Val], rows: int) -> list[Val]:
    """Interleaving one half of the vectors with the other, log2(n) times, transposes them."""
    side = lanes_for(max(rows, len(columns)))
    columns = [column.widened(side) if column.lanes < side else column for column in columns]
    lines, half = columns + [columns[0].like(0)] * (side - len(columns)), side // 2
    low = [lane // 2 + lane % 2 * side for lane in range(side)]
    for _ in columns[0].code.range(0, side.bit_length() - 1, lines):  # LLVM is slow on it unrolled
        pairs = zip(lines[:half], lines[half:])
        lines[:] = [a.shuffle([i + up for i in low], b) for a, b in pairs for up in (0, half)]
    return lines[:rows]
