"""Copies that turn columns into rows, a square block at a time, by shuffles in registers."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..ir import dense_strides
from ..passes.fusion import Kernel
from .call import Call, address, start_kernel
from .code import Code, Val, Vectors, lanes_for


def write_transposed(kernel: Kernel, vectors: Vectors) -> Call:
    (node,) = kernel.nodes
    code = start_kernel(vectors)
    table, part = code.parameters
    source, target = code.field(table, 0), code.field(table, 1)
    reading, writing = node.args[0].window.strides, dense_strides(node.shape)
    axis = reading.index(1) if 1 in reading else len(node.shape) - 2
    others = [i for i in range(len(node.shape) - 1) if i != axis]
    planes = math.prod(node.shape[i] for i in others)
    parts = min(kernel.parts, planes)
    for plane in code.range(*code.share(planes, part, parts)):
        for i, index in zip(others, unravel(plane, [node.shape[i] for i in others])):
            source = code.at(source, node.dtype, index, reading[i])
            target = code.at(target, node.dtype, index, writing[i])
        shape = node.shape[axis], node.shape[-1]
        copy_matrix(
            code, node.dtype, shape, source, (reading[axis], reading[-1]), target, writing[axis]
        )
    return Call(code.finish(kind="transpose"), [address(node.args[0]), address(node)], parts)


def unravel(flat: Any, lengths: list[int]) -> list[Any]:
    """The position along each axis of the entry with this number."""
    indices = []
    for length in reversed(lengths):
        indices.append(flat % length if length > 1 else 0)
        flat = flat if length == 1 else flat // length if type(flat) is int else flat / length
    return indices[::-1]


def blocks(code: Code, length: int, size: int) -> Iterator[tuple[Any, int]]:
    """Write a loop over whole blocks, then the short last one. Gives each one's start and size."""
    for index in code.range(0, length // size):
        yield index * size, size
    if length % size:
        yield length - length % size, length % size


def copy_matrix(
    code: Code,
    dtype: np.dtype,
    shape: tuple[int, int],
    source: Val,
    strides: tuple[int, int],
    target: Val,
    pitch: int,
) -> None:
    """Copy a matrix with any strides into rows that start `pitch` entries apart."""
    width = code.vectors.size // dtype.itemsize
    turned = strides[0] == 1 and strides[1] != 1 and min(shape) > 1
    for row, rows in blocks(code, shape[0], width if turned else 1):
        for column, columns in blocks(code, shape[1], width):
            corner = code.at(code.at(source, dtype, row, strides[0]), dtype, column, strides[1])
            if turned:
                starts = [code.at(corner, dtype, i, strides[1]) for i in range(columns)]
                lines = _turn([code.load(start, dtype, rows) for start in starts], rows)
            else:
                lines = [code.load(corner, dtype, columns, strides[1])]
            corner = code.at(code.at(target, dtype, row, pitch), dtype, column)
            for i, line in enumerate(lines):
                code.store(line, code.at(corner, dtype, i, pitch), columns)


def _turn(columns: list[Val], rows: int) -> list[Val]:
    """Interleaving one half of the vectors with the other, log2(n) times, transposes them."""
    side = lanes_for(max(rows, len(columns)))
    columns = [column.widened(side) if column.lanes < side else column for column in columns]
    lines, half = columns + [columns[0].like(0)] * (side - len(columns)), side // 2
    low = [lane // 2 + lane % 2 * side for lane in range(side)]
    for _ in range(side.bit_length() - 1):
        pairs = zip(lines[:half], lines[half:])
        lines = [a.shuffle([i + up for i in low], b) for a, b in pairs for up in (0, half)]
    return lines[:rows]
