"""Convolution by 3×3 filters, and its gradients, with a quarter of the multiplications.

Winograd's method takes a patch of an image as a polynomial's coefficients. A patch of the input, a
filter and a patch of the output each have a *spectrum*: their values at a small grid of points.
There the convolution is one product of matrices over the channels for each point. Whichever of the
three is wanted, its spectrum is the product of the other two, and a transposed matrix leads back.
"""

import functools
import math
from typing import Any, NamedTuple, cast

import numpy as np

from ..ir import FLOAT32, INT64, Winograd
from ..passes.fusion import Kernel
from ..passes.windows import BLOCK, LINE, padded
from .code import POINTER, Code, Function, KernelCode, Val, Vectors, lanes_for
from .functions import multiply_add
from .matmul import Product
from .tiles import Matrix, even_share
from .transpose import unravel

POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}  # and infinity; these lose few digits


@functools.cache
def _weights(side: int, size: int) -> tuple[tuple[float, ...], ...]:
    """The matrix that gives the spectrum along one axis, of `size` entries (Toom and Cook)."""
    points = POINTS[side]
    others = [np.poly([q for q in points if q != p]) for p in points]
    if size == side + 2:
        rows: list[Any] = [*([*x[::-1], 0] for x in others), np.poly(points)[::-1]]
    else:
        scales = [np.polyval(x, p) if size == 3 else 1 for x, p in zip(others, points)]
        rows = [*(p ** np.arange(size) / x for p, x in zip(points, scales)), np.eye(size)[-1]]
    return tuple(tuple(map(float, row)) for row in rows)


class _Operand(NamedTuple):
    start: Val
    size: int  # of a patch
    down: int  # the stride between a patch's rows
    across: int
    channels: int
    spectra: Val  # for each point, a matrix with a row for each patch
    gap: int  # between those matrices

    def matrix(self, point: Any) -> Matrix:
        start = self.start.code.at(self.spectra, FLOAT32, point, self.gap)
        return Matrix(start, FLOAT32, padded(self.channels), 1)


class Convolution:
    """Writes a Winograd node. A part takes whole images, a block of patches at a time."""

    def __init__(self, code: KernelCode, kernel: Kernel, *starts: Val) -> None:
        self.code, self.node = code, (node := cast(Winograd, kernel.nodes[0]))
        kernel.parts, self.points = node.parts, (node.side + 2) ** 2
        (count, *grid, depth), columns = node.args[0].shape, node.shape[-1]
        self.grid = grid if node.wanted == "input" else [n - 2 for n in grid]  # of the output
        self.patches = [math.ceil(n / node.side) for n in self.grid]
        self.first, self.end = map(code.integer, code.share(count, code.part, node.parts))
        self.block = even_share(math.ceil(count / node.parts) * math.prod(self.patches), BLOCK, 24)
        self.free = code.at(starts[2], FLOAT32, code.part, node.args[2].shape[1])
        self.trouble = code.scratch(8)

        x, y = node.side + 2, node.side  # the sizes of the input's patches and the output's
        sizes = {"output": (x, 3, y), "input": (y, 3, x), "filters": (x, y, 3)}[node.wanted]
        own = code.at(starts[3], FLOAT32, code.part, (sizes[2] == 3) * node.size // node.parts)
        places = zip((*starts[:2], own), sizes, (depth, columns, columns))
        self.a, self.b, self.c = (self._operand(*place, depth) for place in places)

        code.store(code.integer(0), self.trouble)
        self._by_spectra(depth, columns)
        # A NaN or an infinity has spread over its whole patch, which it would not do directly.
        with code.when(code.load(self.trouble, INT64) != 0, rarely=True):
            self._directly(depth, columns)

    def _operand(self, start: Val, size: int, channels: int, depth: int) -> _Operand:
        width, across = self.grid[1] + size - self.node.side, channels
        if size == 3:  # the filters, which have a matrix at each place
            width, across = 3, depth * channels
        rows = depth if size == 3 else self.block
        gap = rows * padded(channels) + LINE  # to share no cache set
        spectra, self.free = self.free, self.code.at(self.free, FLOAT32, self.points, gap)
        return _Operand(start, size, width * across, across, channels, spectra, gap)

    def _pixel(self, image: _Operand, item: Any, row: Any = 0, column: Any = 0) -> Val:
        row = item * (self.grid[0] + image.size - self.node.side) + row
        return self.code.at(image.start, FLOAT32, row * image.down + column * image.across)

    def _by_spectra(self, depth: int, columns: int) -> None:
        code, a, b, c, block = self.code, self.a, self.b, self.c, self.block
        if sums_patches := self.node.wanted == "filters":
            product = Product(code, FLOAT32, (depth, block, columns), "down")
        else:
            product = Product(code, FLOAT32, (block, depth, columns), "across")
            self._each_filter(b, depth)
        first, end = (x * math.prod(self.patches) for x in (self.first, self.end))
        for index in code.range(0, (end - first + block - 1) / block):
            for operand in (a, b) if sums_patches else (a,):
                self._each_patch(operand, first + index * block, end)
            for point in code.range(0, self.points):
                left, right, result = (x.matrix(point) for x in (a, b, c))
                left = left._replace(down=1, across=left.down) if sums_patches else left
                for panel in code.range(0, product.panels):
                    product.job(left, right, result, 0, panel, index if sums_patches else 0)
            if not sums_patches:
                self._each_patch(c, first + index * block, end)
        if sums_patches:
            self._each_filter(c, depth)

    def _each_filter(self, filters: _Operand, depth: int) -> None:
        for row in self.code.range(0, depth):
            self._move(filters, self.code.at(filters.start, FLOAT32, row, filters.channels), row)

    def _each_patch(self, image: _Operand, first: Val, end: Val) -> None:
        """Move a block. The last patch of a row steps back, and the last of all fills the block."""
        code, side = self.code, self.node.side
        count = (end - first).intrinsic("smin", self.block) if image is self.c else self.block
        for slot in code.range(0, count):
            patch = (first + slot).intrinsic("smin", end - 1)
            item, *place = unravel(patch, [self.node.args[0].shape[0], *self.patches])
            place = [code.integer(i * side) for i in place]
            corner = [i.intrinsic("smin", n - side) for i, n in zip(place, self.grid)]
            if image is self.c and self.node.wanted == "input":  # its patches overlap, and add up
                with code.when((place[0] | place[1]) == 0):
                    code.clear(self._pixel(image, item), self.node.nbytes // self.node.shape[0])
            old = [(first + slot < end).choose(i - j, side) for i, j in zip(place, corner)]
            self._move(image, self._pixel(image, item, *corner), slot, old)

    def _move(self, x: _Operand, patch: Val, row: Any, old: Any = (0, 0)) -> None:
        """Make a patch's spectrum or, for the result, the patch from its spectrum."""
        code, side, is_result = self.code, self.node.side, x is self.c
        spectrum = code.at(x.spectra, FLOAT32, row, padded(x.channels))
        ends = [(patch, x.down, x.across), (spectrum, (side + 2) * x.gap, x.gap)]
        ends, count = ends[:: -1 if is_result else 1], min(x.channels, code.vectors.size // 4)
        function = _transform(code.vectors, side, x.size, is_result, count)
        for index in code.range(0, math.ceil(x.channels / count)):
            first = code.integer(index * count).intrinsic("smin", x.channels - count)  # steps back
            moved = [y for start, *steps in ends for y in (code.at(start, FLOAT32, first), *steps)]
            code.call(function, [*moved, *old, index * count - first, self.trouble])

    def _directly(self, depth: int, columns: int) -> None:
        """The same by a product for each row of the output and each place in the filter."""
        code, sums_pixels, width = self.code, self.node.wanted == "filters", self.grid[1]
        items = 1 if sums_pixels else self.end - self.first
        start = self.c.start if sums_pixels else self._pixel(self.c, self.first)
        code.clear(start, items * (self.node.nbytes // self.node.shape[0]))
        rows, terms = (depth, width) if sums_pixels else (width, depth)
        product = Product(code, FLOAT32, (1, terms, columns), "")  # one row compiles quickly
        jobs = [self.node.args[0].shape[0], self.grid[0], 3, 3, rows, product.panels]
        for job in code.range(self.first * math.prod(jobs[1:]), self.end * math.prod(jobs[1:])):
            item, line, down, across, row, panel = unravel(job, jobs)
            matrices = []
            for x in self.a, self.b, self.c:
                start = x.start if x.size == 3 else self._pixel(x, item, line)
                if x.size != self.node.side:
                    start = code.at(start, FLOAT32, down * x.down + across * x.across)
                matrices.append(Matrix(start, FLOAT32, x.channels, 1))
            a = matrices[0]._replace(down=1, across=depth) if sums_pixels else matrices[0]
            product.job(a.moved(row, 0), matrices[1], matrices[2].moved(row, 0), 0, panel, adds=1)


@functools.cache
def _transform(vectors: Vectors, side: int, size: int, back: bool, count: int) -> Function:
    """From a patch to its spectrum or `back`, for `count` channels.

    The old rows and columns of an output's patch, which another patch had, count as zeros. Patches
    of the input overlap, and so are added to. A result that is not finite is noted as trouble.
    """
    code = Code(vectors, POINTER, INT64, INT64, POINTER, *[INT64] * 5, POINTER)
    *ends, old_rows, old_columns, old_lanes, trouble = code.parameters
    weights = list(zip(*_weights(side, size))) if back else _weights(side, size)
    lanes, sizes = lanes_for(count), range(len(weights[0]))
    zeros = code.constant(0, FLOAT32, lanes)  # NaN, once it has had a multiple of an infinity
    positions = code.vector([code.int32(i) for i in range(lanes)], lanes)
    is_new = positions >= old_lanes.convert("trunc", np.int32).splat(lanes)

    def combined(row: Any, line: Any) -> Val:
        (weight, total), *terms = sorted(zip(row, line), key=lambda x: (x[0] != 1, not x[0]))
        total = total if weight == 1 else total * weight
        for weight, term in terms:
            total = multiply_add(term, weight, total) if weight else total
        return total

    def at(end: list[Val], i: int, j: int) -> Val:
        return code.at(code.at(end[0], FLOAT32, end[1], i), FLOAT32, end[2], j)

    def entry(i: int, j: int) -> Val:
        x = code.load(at(ends[:3], i, j), FLOAT32, count)
        return ((old_rows <= i) & (old_columns <= j)).choose(x, 0) if len(sizes) == side else x

    columns = ([entry(i, j) for i in sizes] for j in sizes)
    halfway = [[combined(row, column) for row in weights] for column in columns]
    for i, line in enumerate(zip(*halfway)):
        results = [combined(row, line) for row in weights]
        zeros = multiply_add(sum(results[1:], results[0]), 0, zeros) if back else zeros
        targets = [at(ends[3:], i, j) for j in range(len(results))]
        if back and size == side + 2:  # all the loads first, as a short store holds up the next
            olds = [code.load(target, FLOAT32, count) for target in targets]
            results = [old + is_new.choose(new, 0) for old, new in zip(olds, results)]
        for result, target in zip(results, targets):
            code.store(result, target, count)
    with code.when((zeros != 0).any(), rarely=True):
        code.store(code.integer(1), trouble)
    return code.finish(kind="transform")
