"""Matrix products, C = A @ B, for any strides.

C is made of tiles, a few rows by a few vectors. Around them, B is cut into panels small enough for
the first-level cache, and each panel is used for many rows of A before the next is fetched.
"""

import math
from collections.abc import Iterator
from typing import Any

from ..ir import INT64, Shape
from ..passes.fusion import Kernel
from .call import Call, address, start_kernel
from .code import Vectors
from .registers import Val, lanes_for
from .tiles import Matrix, Tile, multiply
from .transpose import copy_matrix, unravel

PANEL_BYTES = 32 * 1024
BAND_ROWS = 256  # rows of A for each panel: few enough to stay in the second-level cache


def write_matmul(kernel: Kernel, vectors: Vectors) -> Call:
    return _KINDS[kernel.nodes[0].op](kernel, vectors).write()


class _Product:
    """A job is one band of rows by one panel of columns, in one matrix of the batch."""

    def __init__(self, kernel: Kernel, vectors: Vectors) -> None:
        (self.node,) = (node,) = kernel.nodes
        self.kernel, self.dtype, self.code = kernel, node.dtype, start_kernel(vectors)
        self.batch, self.rows = self._matrices()
        self.depth, self.columns = node.args[1].shape[-2:]
        self.width = vectors.size // node.dtype.itemsize

        self.panel = _panel_width(self.columns, self.width, vectors.registers)
        self.height = _tile_height(self.rows, math.ceil(self.panel / self.width), vectors.registers)
        self.panels = panels = math.ceil(self.columns / self.panel)
        most = min(BAND_ROWS, math.ceil(self.rows / self._fewest_bands(kernel.parts, panels)))
        self.band = _even_share(self.rows, most, self.height)
        self.jobs = [*self.batch, math.ceil(self.rows / self.band), panels]

    def _matrices(self) -> tuple[Shape, int]:
        """The batch axes, and the rows of each product."""
        return self.node.shape[:-2], self.node.shape[-2]

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """Threads split C by rows, as other kernels do, unless it is better to split a large B."""
        matrices = math.prod(self.batch)
        if matrices >= parts:
            return 1
        balanced = panels % parts == 0 or panels >= 4 * parts
        if balanced and self.rows < min(self.depth, self.columns, 128):
            return 1
        return min(math.ceil(parts / matrices), max(2, self.rows // 256 * 2))

    def write(self) -> Call:
        code, operands = self.code, (*self.node.args, self.node)
        self._write_jobs(*(code.field(code.parameters[0], i) for i in range(len(operands))))
        return Call(code.finish(kind="matmul"), list(map(address, operands)), self.kernel.parts)

    def _shared(self, jobs: list[int]) -> Iterator[list[Any]]:
        """Write the loop over one thread's share of the jobs, and give each one's position."""
        code, count = self.code, math.prod(jobs)
        parts = self.kernel.parts = min(self.kernel.parts, count)
        for job in code.range(*code.share(count, code.parameters[1], parts)):
            yield unravel(job, jobs)

    def _write_jobs(self, *starts: Val) -> None:
        code, dtype = self.code, self.dtype
        strides = [operand.window.strides for operand in (*self.node.args, self.node)]
        for *matrix, band, panel in self._shared(self.jobs):
            for axis, index in enumerate(matrix):
                starts = tuple(code.at(p, dtype, index, s[axis]) for p, s in zip(starts, strides))
            a, b, c = (Matrix(p, dtype, *s[-2:]) for p, s in zip(starts, strides))
            self._job(a, b, c, band, panel)

    def _job(self, a: Matrix, b: Matrix, c: Matrix, band: Any, panel: Any, adds: int = 0) -> None:
        code, row, column = self.code, band * self.band, panel * self.panel
        a, b, c = a.moved(row, 0), b.moved(0, column), c.moved(row, column)
        rows = code.integer(self.rows - row).intrinsic("smin", self.band)
        whole, rest = divmod(self.columns, self.panel)
        with code.when(not rest or panel < whole):
            self._panel(a, b, c, rows, self.panel, adds)
        if rest:
            with code.when(panel == whole):
                self._panel(a, b, c, rows, rest, adds)

    def _panel(self, a: Matrix, b: Matrix, c: Matrix, rows: Val, columns: int, adds: int) -> None:
        code, dtype, height = self.code, self.dtype, self.height
        padded = columns + -columns % min(self.width, lanes_for(columns))
        block = self._block_depth(min(256, PANEL_BYTES // (padded * dtype.itemsize)))
        # Copy the panel if its rows cannot be read as vectors, or lie so far apart that they would
        # evict one another from the cache before they are used again.
        spread = block * abs(b.down) * dtype.itemsize > PANEL_BYTES and self.band > 2 * height
        packs = (b.across != 1 and columns > 1) or spread
        packed = code.scratch(PANEL_BYTES) if packs else None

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
            count, full = rows / height, Tile(height, columns, self.depth >= 128)
            with code.when(self.rows % height == 0 or count > 0):
                multiply(full, count, left, right, c, depth, start + adds)
            if self.rows % height:
                with code.when(rows % height != 0):
                    row, short = count * height, full._replace(rows=self.rows % height)
                    multiply(
                        short, 1, left.moved(row, 0), right, c.moved(row, 0), depth, start + adds
                    )

    def _block_depth(self, most: int) -> int:
        """Blocks of the depth that fit the panel. The last is no shorter than a vector."""
        if self.depth <= most:
            return self.depth
        sizes = (*range(most - most % self.width, most // 2, -self.width), *range(most, 0, -1))
        return next(size for size in sizes if not 0 < self.depth % size < self.width)


class _Gathering(_Product):
    """The rows and columns of A are at listed offsets."""

    def _matrices(self) -> tuple[Shape, int]:
        return (), self.node.args[2].size

    def _fewest_bands(self, parts: int, panels: int) -> int:
        """A filter's gradient is small and deep, and must still give every thread a job."""
        return math.ceil(parts / panels)

    def _write_jobs(self, *starts: Val) -> None:
        source, right, rows, depth, result = starts
        b, c = (Matrix(start, self.dtype, self.columns, 1) for start in (right, result))
        for band, panel in self._shared(self.jobs):
            self._job(Matrix(source, self.dtype, rows, depth), b, c, band, panel)


class _Scattering(_Product):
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
        for (group,) in self._shared([*self.batch]):
            code.clear(code.at(result, dtype, group, size), size * dtype.itemsize)
            a = Matrix(left, dtype, self.depth, 1).moved(group * self.rows, 0)
            jobs = [self.jobs[1], self.node.args[3].size, self.panels]
            for job in code.range(0, math.prod(jobs)):
                band, place, panel = unravel(job, jobs)
                b = Matrix(right, dtype, self.columns, 1).moved(place * self.depth, 0)
                shifted = code.at(result, dtype, code.field(shifts, place, INT64))
                c = Matrix(shifted, dtype, rows, 1).moved(group * self.rows, 0)
                self._job(a, b, c, band, panel, adds=1)


_KINDS = {"matmul": _Product, "gather_matmul": _Gathering, "scatter_matmul": _Scattering}


def _panel_width(columns: int, width: int, registers: int) -> int:
    """A last panel of one vector has too few sums to keep the multipliers busy."""
    vectors = registers // 8
    if math.ceil(columns / width) in (vectors + 1, 2 * vectors + 1):
        vectors += 1
    return _even_share(columns, vectors * width, width)


def _even_share(length: int, most: int, unit: int) -> int:
    """A block size, in whole units, that cuts a length into blocks as equal as can be."""
    return min(length, math.ceil(length / math.ceil(length / most) / unit) * unit)


def _tile_height(rows: int, vectors: int, registers: int) -> int:
    """As many rows as the registers hold, or a few fewer if that leaves none over."""
    most = min(rows, 8, (registers - vectors - 1) // vectors)
    return next((n for n in range(most, 0, -1) if rows % n == 0 and n * vectors >= 12), most)
