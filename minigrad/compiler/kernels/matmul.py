"""Matrix products, C = A @ B, for any strides.

The heart is a tile of C, a few rows by a few vectors, that stays in registers while it adds up
its products. Around it, B is cut into panels small enough for the first-level cache, and each
panel is used for many rows of A before the next is fetched.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import INT64
from ..passes.fusion import Kernel
from .call import Call, address, start_kernel
from .code import POINTER, Code, Function, Val, Vectors, lanes_for
from .functions import multiply_add
from .transpose import blocks, copy_matrix, unravel

PANEL_BYTES = 32 * 1024
BAND_ROWS = (
    256  # rows of A for each pass over a panel: few enough to stay in the second-level cache
)


@dataclass
class _Product:
    vectors: Vectors
    dtype: np.dtype
    rows: int
    depth: int
    columns: int
    a_strides: tuple[int, ...]
    b_strides: tuple[int, ...]

    @property
    def width(self) -> int:
        return self.vectors.size // self.dtype.itemsize


def write_matmul(kernel: Kernel, vectors: Vectors) -> Call:
    (node,) = kernel.nodes
    (a, b), dtype, (*batch, rows, columns) = node.args, node.dtype, node.shape
    strides = [operand.window.strides for operand in (a, b, node)]
    product = _Product(vectors, dtype, rows, a.shape[-1], columns, strides[0][-2:], strides[1][-2:])

    # A job is one band of rows by one panel of columns, in one matrix of the batch.
    panel = _even_share(columns, product.width * vectors.registers // 8, product.width)
    panels = math.ceil(columns / panel)
    wanted_bands = math.ceil(kernel.parts / math.gcd(kernel.parts, panels * math.prod(batch)))
    wanted_bands = 1 if panels * math.prod(batch) >= 3 * kernel.parts else wanted_bands
    band = _even_share(rows, min(BAND_ROWS, math.ceil(rows / wanted_bands)), 8)
    bands = math.ceil(rows / band)
    jobs = math.prod(batch) * bands * panels
    parts = min(kernel.parts, jobs)

    code = start_kernel(vectors)
    table, part = code.parameters
    starts = [code.field(table, slot) for slot in range(3)]
    for job in code.range(*code.share(jobs, part, parts)):
        *matrix, in_band, in_panel = unravel(job, [*batch, bands, panels])
        for axis, index in enumerate(matrix):
            starts = [code.at(p, dtype, index, steps[axis]) for p, steps in zip(starts, strides)]
        a_start = code.at(starts[0], dtype, in_band, band * strides[0][-2])
        b_start = code.at(starts[1], dtype, in_panel, panel * strides[1][-1])
        c_start = code.at(
            code.at(starts[2], dtype, in_band, band * columns), dtype, in_panel, panel
        )
        for height, is_band in _sizes(rows, band, in_band):
            for breadth, is_panel in _sizes(columns, panel, in_panel):
                with code.when(is_band), code.when(is_panel):
                    code.call(_job(product, height, breadth), [a_start, b_start, c_start])
    return Call(code.finish(kind="matmul"), [address(a), address(b), address(node)], parts)


def _even_share(length: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts a length into blocks as equal as can be."""
    return min(length, math.ceil(length / math.ceil(length / most) / unit) * unit)


def _sizes(length: int, size: int, index: Any) -> list[tuple[int, Any]]:
    """The sizes that a block may have, each with the test for it."""
    if length % size == 0:
        return [(size, True)]
    return [(size, index < length // size), (length % size, index == length // size)]


def _job(product: _Product, rows: int, columns: int) -> Function:
    code = Code(product.vectors, POINTER, POINTER, POINTER)
    a, b, c = code.parameters
    dtype, (a_down, a_across), (b_down, b_across) = (
        product.dtype,
        product.a_strides,
        product.b_strides,
    )
    padded = columns + -columns % min(product.width, lanes_for(columns))
    most = min(256, PANEL_BYTES // (padded * dtype.itemsize))
    depth = _block_depth(product.depth, most, product.width)
    height = _tile_height(rows, math.ceil(columns / product.width), product.vectors.registers)
    # Copy the panel if its rows cannot be read as vectors, or lie so far apart that they would
    # evict one another from the cache before they are used again.
    spread = depth * abs(b_down) * dtype.itemsize > PANEL_BYTES and rows > 2 * height
    packed = code.scratch(PANEL_BYTES) if (b_across != 1 and columns > 1) or spread else None

    for start, length in blocks(code, product.depth, depth):
        panel, pitch = code.at(b, dtype, start, b_down), b_down
        if packed is not None:
            copy_matrix(code, dtype, (length, columns), panel, (b_down, b_across), packed, padded)
            panel, pitch = packed, padded
        for row, count in blocks(code, rows, height):
            a_tile = code.at(code.at(a, dtype, row, a_down), dtype, start, a_across)
            c_tile = code.at(c, dtype, row, product.columns)
            tile = _tile(product, count, columns, pitch, resumes=depth < product.depth)
            code.call(tile, [a_tile, panel, c_tile, length, start])
    return code.finish(kind="panel")


def _block_depth(depth: int, most: int, width: int) -> int:
    """One that divides the depth if there is one, since a short last block doubles the code."""
    exact = (n for n in range(most - most % width, most // 2, -width) if depth % n == 0)
    return depth if depth <= most else next(exact, most - most % width)


def _tile_height(rows: int, vectors: int, registers: int) -> int:
    """As many rows as the registers hold, or a few fewer if that leaves none over."""
    most = min(rows, 8, (registers - vectors - 2) // vectors)
    return next((n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= 12), most)


def _tile(product: _Product, rows: int, columns: int, pitch: int, resumes: bool) -> Function:
    """C's tile from `depth` products. If `resumes`, and `done` is not 0, add to what is there."""
    code = Code(product.vectors, POINTER, POINTER, POINTER, INT64, INT64)
    a, b, c, depth, done = code.parameters
    dtype, width = product.dtype, product.width
    spans = [(start, min(width, columns - start)) for start in range(0, columns, width)]
    cells = [
        (row * product.columns + start, count) for row in range(rows) for start, count in spans
    ]
    sums = [code.constant(0, dtype, lanes_for(count)) for _, count in cells]

    for k in code.range(0, depth, sums):
        a_column, b_row = code.at(a, dtype, k, product.a_strides[1]), code.at(b, dtype, k, pitch)
        rights = [code.load(code.at(b_row, dtype, start), dtype, count) for start, count in spans]
        for row in range(rows):
            left = code.load(code.at(a_column, dtype, row, product.a_strides[0]), dtype)
            for i, right in enumerate(rights, start=row * len(spans)):
                sums[i] = multiply_add(left.splat(right.lanes), right, sums[i])

    places: list[tuple[Val, int]] = [(code.at(c, dtype, offset), count) for offset, count in cells]
    if resumes:
        with code.when(done != 0, sums):
            sums[:] = [s + code.load(p, dtype, count) for s, (p, count) in zip(sums, places)]
    for total, (pointer, count) in zip(sums, places):
        code.store(total, pointer, count)
    return code.finish(kind="tile")
