"""Matrix products, C = A @ B, for any strides.

C is made of tiles, a few rows by a few vectors. Around them, B is cut into panels small enough for
the first-level cache, and each panel is used for many rows of A before the next is fetched.
"""

import math
from typing import Any, cast

import numpy as np

from ..ir import INT64, Constant, PackedMatmul, Shape
from ..passes.fusion import Kernel
from ..passes.packing import PANEL_BYTES
from .code import Code, KernelCode, Val, lanes_for
from .tiles import Matrix, even_share, multiply, panel_width, tile_for
from .transpose import copy_matrix, shared_jobs, unravel

BAND_ROWS = 256  # rows of A for each panel: few enough to stay in the second-level cache


class Product:
    """Writes products of one shape. A job is one band of rows by one panel of columns."""

    is_packed = False  # B's panels lie one after another, as `write_packed` leaves them

    def __init__(self, code: Code, dtype: np.dtype, shape: Shape, dense: str) -> None:
        self.code, self.dtype, self.width = code, dtype, code.vectors.size // dtype.itemsize
        self.rows: Any = shape[0]
        (self.depth, self.columns), self.dense = shape[1:], dense
        self.tile = tile_for(code.vectors, dtype, shape, dense)
        self.height, self.panel, self.band = self.tile.rows, self.tile.columns, self.rows
        self.panels = math.ceil(self.columns / self.panel)
        self.counts = {self.rows}  # each that `rows` may be, if it is known only at run time

    def job(self, a: Matrix, b: Matrix, c: Matrix, band: Any, panel: Any, adds: Any = 0) -> None:
        code, row, column = self.code, band * self.band, panel * self.panel
        b = b._replace(across=self.depth) if self.is_packed else b
        a, b, c = a.moved(row, 0), b.moved(0, column), c.moved(row, column)
        rows = code.integer(self.rows - row).intrinsic("smin", self.band)
        whole, rest = divmod(self.columns, self.panel)
        with code.when(not rest or panel < whole):
            self._panel(a, b, c, rows, self.panel, adds)
        if rest:
            with code.when(panel == whole):
                self._panel(a, b, c, rows, rest, adds)

    def _panel(self, a: Matrix, b: Matrix, c: Matrix, rows: Val, columns: int, adds: Any) -> None:
        code, dtype, height = self.code, self.dtype, self.height
        padded = _pitch(columns, self.width)
        b = b._replace(down=padded, across=1) if self.is_packed else b
        # Each listed column of A takes lines of the cache too, unless it lies beside the last.
        step_bytes = padded * dtype.itemsize + 256 * (
            self.dense == "down" and type(a.across) is Val
        )
        block = self._block_depth(min(256, PANEL_BYTES // step_bytes))
        # Copy the panel if its rows cannot be read as vectors, or lie so far apart that they would
        # evict one another from the cache before they are used again.
        spread = block * abs(b.down) * dtype.itemsize > PANEL_BYTES and self.band > 2 * height
        packs = (b.across != 1 and columns > 1) or spread
        packed = code.scratch(PANEL_BYTES) if packs else None
        # Columns that are whole pages apart share a set of the cache, so one would evict another.
        gap = a.across * dtype.itemsize if type(a.across) is int else 0
        is_far = gap >= 256 and gap % 4096 != 0

        for index in code.range(0, math.ceil(self.depth / block)):
            start: Any = index * block
            depth: Any = block
            if self.depth % block:
                depth = (self.depth - start).intrinsic("smin", block)
            left, right = a.moved(0, start), b.moved(start, 0)
            if packed is not None:
                shape, strides = (depth, columns), (b.down, b.across)
                copy_matrix(code, dtype, shape, right.start, strides, packed, padded)
                right = Matrix(packed, dtype, padded, 1)
            count, done = rows / height, start + adds
            tile = self.tile._replace(columns=columns, looks_ahead=is_far and self.tile.is_deep)
            with code.when(count > 0):
                multiply(tile, count, left, right, c, depth, done)
            for rest in sorted({n % height for n in self.counts} - {0}):
                with code.when(rows % height == rest):
                    row, short = count * height, tile._replace(rows=rest, pairs="")
                    multiply(short, 1, left.moved(row, 0), right, c.moved(row, 0), depth, done)

    def _block_depth(self, most: int) -> int:
        """Blocks of the depth that fit the panel and split no pair. The last fills a vector."""
        if self.depth <= most:
            return self.depth
        sizes = (*range(most - most % self.width, most // 2, -self.width), *range(most & -2, 0, -2))
        return next(size for size in sizes if not 0 < self.depth % size < self.width)


def _pitch(columns: int, width: int) -> int:
    """How far apart the rows of a copied panel lie."""
    return columns + -columns % min(width, lanes_for(columns))


def write_packed(code: KernelCode, kernel: Kernel, source: Val, target: Val) -> None:
    """Copy all the panels of a B, each as a product would."""
    (b,), dtype = kernel.nodes[0].args, kernel.nodes[0].dtype
    (depth, columns), width = b.shape, code.vectors.size // dtype.itemsize
    panel, (down, across) = panel_width(columns, width, code.vectors.registers), b.window.strides
    whole, rest = divmod(columns, panel)
    for (index,) in shared_jobs(code, kernel, [math.ceil(columns / panel)]):
        start = code.at(source, dtype, index, panel * across)
        goal = code.at(target, dtype, index, panel * depth)
        for count in sorted({panel, rest} - {0}):
            with code.when(not rest or (index < whole if count == panel else index == whole)):
                pitch = _pitch(count, width)
                copy_matrix(code, dtype, (depth, count), start, (down, across), goal, pitch)


class PlainProduct(Product):
    """Writes a Matmul or a PackedMatmul."""

    code: KernelCode

    def __init__(self, code: KernelCode, kernel: Kernel, *starts: Val) -> None:
        self.kernel, self.node = kernel, kernel.nodes[0]
        self.batch, rows = self._matrices()
        self.is_packed = isinstance(self.node, PackedMatmul)
        depth, columns = self.node.args[1].shape[-2], self.node.shape[-1]
        # Threads split C by rows, as other kernels do, unless it is better to split a large B.
        self.is_wide = rows < min(depth, columns, 128)
        is_cheap = rows >= 128 * kernel.parts or (depth * columns <= 2**16 and not self.is_wide)
        self.by_rows = (
            type(self) is PlainProduct and not self.batch and (is_cheap or kernel.by_rows)
        )
        shares = min(kernel.parts, rows) if self.by_rows else 1
        shape = math.ceil(rows / shares), depth, columns
        super().__init__(code, self.node.dtype, shape, self._dense_axis())
        self.counts.add(rows // shares)
        bands = 1 if self.by_rows else self._fewest_bands(kernel.parts, self.panels)
        self.band = even_share(self.rows, min(BAND_ROWS, math.ceil(self.rows / bands)), self.height)
        self.jobs = [*self.batch, math.ceil(self.rows / self.band), self.panels]
        self._write_jobs(*starts)

    def _matrices(self) -> tuple[Shape, int]:
        """The batch axes, and the rows of each product."""
        return self.node.shape[:-2], self.node.shape[-2]

    def _dense_axis(self) -> str:
        """The axis of A, if any, whose entries lie side by side in pairs."""
        down, across = self.node.args[0].window.strides[-2:]
        return "across" if across == 1 else "down" if down == 1 else ""

    def _fewest_bands(self, parts: int, panels: int) -> int:
        balanced = panels % parts == 0 or panels >= 4 * parts
        most = 1 if balanced and self.is_wide else max(2, self.rows // 256 * 2)
        return min(math.ceil(parts / math.prod(self.batch)), most)

    def _write_jobs(self, *starts: Val) -> None:
        code, dtype, kernel, (a, b) = self.code, self.dtype, self.kernel, self.node.args
        strides = [operand.window.strides for operand in (a, b, self.node)]
        length, first = self.node.shape[0], 0
        if self.by_rows:
            kernel.parts = min(kernel.parts, length)
            first, end = code.share(length, code.part, kernel.parts)
            self.rows = end - first
            jobs: Any = (unravel(job, self.jobs) for job in code.range(0, math.prod(self.jobs)))
        else:
            jobs = shared_jobs(code, kernel, self.jobs)
        if self.by_rows or (self.batch and length % kernel.parts == 0):
            rows = [length * part // kernel.parts for part in range(1, kernel.parts)]
            for operand in a, b, self.node:
                code.keeps_to(operand.base, operand.window, operand.shape, rows)
            code.borders |= {b.base: None} if self.by_rows else {}
        for *matrix, band, panel in jobs:
            for axis, index in enumerate(matrix):
                starts = tuple(code.at(p, dtype, index, s[axis]) for p, s in zip(starts, strides))
            left, right, c = (Matrix(p, dtype, *s[-2:]) for p, s in zip(starts, strides))
            self.job(left.moved(first, 0), right, c.moved(first, 0), band, panel)


class GatheringProduct(PlainProduct):
    """The rows and columns of A are at listed offsets."""

    def _matrices(self) -> tuple[Shape, int]:
        return (), self.node.args[2].size

    def _dense_axis(self) -> str:
        nodes = cast(tuple[Constant, ...], self.node.args[2:])
        lists = zip(("down", "across"), (np.diff(node.contents) for node in nodes))
        return next((axis for axis, steps in lists if (steps[::2] == 1).all()), "")

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """A filter's gradient is small and deep, and must still give every thread a job."""
        return math.ceil(parts / panels)

    def _write_jobs(self, *starts: Val) -> None:
        source, right, rows, depth, result = starts
        b, c = (Matrix(start, self.dtype, self.columns, 1) for start in (right, result))
        for band, panel in shared_jobs(self.code, self.kernel, self.jobs):
            self.job(Matrix(source, self.dtype, rows, depth), b, c, band, panel)


class ScatteringProduct(PlainProduct):
    """The rows of C are at listed offsets, shifted for each B of several, and their sums are kept.

    They overlap, so a thread takes whole items of the first axis: as many as fill a band.
    """

    def _matrices(self) -> tuple[Shape, int]:
        count, rows = self.node.shape[0], self.node.args[2].size
        most = max(1, min(BAND_ROWS * count // rows, count // self.kernel.parts))
        groups = count // next(n for n in range(most, 0, -1) if count % n == 0)
        return (groups,), rows // groups

    def _write_jobs(self, *starts: Val) -> None:
        code, dtype, (left, right, rows, shifts, result) = self.code, self.dtype, starts
        size = self.node.size // self.batch[0]
        for (group,) in shared_jobs(self.code, self.kernel, [*self.batch]):
            code.clear(code.at(result, dtype, group, size), size * dtype.itemsize)
            a = Matrix(left, dtype, self.depth, 1).moved(group * self.rows, 0)
            jobs = [self.jobs[1], self.node.args[3].size, self.panels]
            for job in code.range(0, math.prod(jobs)):
                band, place, panel = unravel(job, jobs)
                b = Matrix(right, dtype, self.columns, 1).moved(place * self.depth, 0)
                shifted = code.at(result, dtype, code.field(shifts, place, INT64))
                c = Matrix(shifted, dtype, rows, 1).moved(group * self.rows, 0)
                self.job(a, b, c, band, panel, adds=1)
