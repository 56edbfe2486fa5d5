"""Gaussian elimination and Cholesky's method, for matrices too small to be worth calling LAPACK.

Both work in place, a row at a time. Neither stops at a bad pivot: it is left on the diagonal,
for a check to find.
"""

import functools
import math
from typing import Any, cast

import numpy as np

from ..ir import Factor
from ..passes.fusion import Kernel
from .code import POINTER, Code, Function, KernelCode, Val, Vectors
from .functions import multiply_add

Spans = list[tuple[int, int]]  # runs of columns: where each starts, and how many


def write_factor(code: KernelCode, kernel: Kernel, source: Val, result: Val) -> None:
    code.copy(source, result, kernel.nodes[0].nbytes)
    in_place(code, cast(Factor, kernel.nodes[0]), result)


def in_place(code: Code, node: Factor, pointer: Val) -> None:
    """Factor each matrix of a batch."""
    *batch, rows, columns = node.shape
    function = _written(node.method, code.vectors, node.dtype, rows, columns)
    for index in code.range(0, math.prod(batch)):
        code.call(function, [code.at(pointer, node.dtype, index, rows * columns)])


@functools.cache
def _written(method: str, vectors: Vectors, dtype: np.dtype, rows: int, columns: int) -> Function:
    matrix = _Matrix(Code(vectors, POINTER), dtype, rows, columns)
    getattr(matrix, method)()
    return matrix.code.finish(kind=method)


class _Matrix:
    def __init__(self, code: Code, dtype: np.dtype, rows: int, columns: int) -> None:
        self.code, self.dtype, self.rows, self.columns = code, dtype, rows, columns
        self.width = code.vectors.size // dtype.itemsize

    def at(self, row: Any, column: Any) -> Val:
        start = self.code.at(self.code.parameters[0], self.dtype, row, self.columns)
        return self.code.at(start, self.dtype, column)

    def get(self, row: Any, column: Any, count: int = 1) -> Val:
        return self.code.load(self.at(row, column), self.dtype, count)

    def spans(self, start: int, stop: int) -> Spans:
        """Runs of columns that fill a vector. A row is always cut alike, for store forwarding."""
        found, width = [], self.width
        while start < stop:
            if start + width <= stop:
                found.append((start, width))
                start += width
            else:
                width //= 2
        return found

    def less(self, row: Any, others: tuple[Any, Any], times: Any, spans: Spans) -> list[Val]:
        """A row, less `times(other)` times each of a range of other rows."""
        totals = [self.get(row, *span) for span in spans]
        for other in self.code.between(*others, totals):
            factor = -times(other)
            totals[:] = [
                multiply_add(factor.splat(total.lanes), self.get(other, *span), total)
                for span, total in zip(spans, totals)
            ]
        return totals

    def divide(self, row: Any, totals: list[Val], divisor: Val, spans: Spans) -> None:
        for (start, count), total in zip(spans, totals):
            self.code.store(total / divisor.splat(count), self.at(row, start), count)

    def subtract(self, row: Any, times: Val, other: Any, spans: Spans) -> None:
        for start, count in spans:
            old, part = self.get(row, start, count), self.get(other, start, count)
            # Not fused, so that a row which is a multiple of the other leaves exact zeros.
            self.code.store(old - times.splat(count) * part, self.at(row, start), count)

    def eliminate(self) -> None:
        """Turns [A, B] into [U, inv(A) @ B], where U's diagonal multiplies to det(A).

        Of two rows that swap, one changes sign, which keeps the determinant. What lies below
        the diagonal means nothing.
        """
        code, size = self.code, self.rows
        left, right = self.spans(0, size), self.spans(size, self.columns)
        for block, (first, count) in enumerate(left):  # the columns before it are done with
            spans = left[block:] + right
            for k in code.range(first, min(first + count, size - 1)):
                self._bring_up_pivot(k, spans)
                pivot = self.get(k, k)
                with code.when(pivot != 0):
                    for row in code.between(k + 1, size):
                        self.subtract(row, self.get(row, k) / pivot, k, spans)
        self.substitute_up()

    def substitute_up(self) -> None:
        """Turns [U, B] into [U, inv(U) @ B]. Only the upper triangle is read."""
        self._substitute(lambda turn: (self.rows - 1 - turn, self.rows - turn, self.rows))

    def substitute_down(self) -> None:
        """The same for a lower triangle."""
        self._substitute(lambda turn: (turn, 0, turn))

    def _substitute(self, row_and_known: Any) -> None:
        """Many columns are taken a panel at a time, so that a row's totals stay in registers."""
        panel = 8 * self.width
        panels = (self.columns - self.rows) // panel

        def solve(right: Spans) -> None:
            for turn in self.code.range(0, self.rows if right else 0):
                row, *known = row_and_known(turn)
                totals = self.less(row, tuple(known), functools.partial(self.get, row), right)
                self.divide(row, totals, self.get(row, row), right)

        for index in self.code.range(0, panels):
            first = index * panel + self.rows
            solve([(first + start, count) for start, count in self.spans(0, panel)])
        solve(self.spans(self.rows + panels * panel, self.columns))

    def _bring_up_pivot(self, k: Any, spans: Spans) -> None:
        code = self.code
        best = [code.integer(k), abs(self.get(k, k))]
        for row in code.between(k + 1, self.rows, best):
            size = abs(self.get(row, k))
            is_larger = size > best[1]
            best[:] = is_larger.choose(row, best[0]), is_larger.choose(size, best[1])
        with code.when(best[0] != k):
            for start, count in spans:
                upper, lower = self.get(k, start, count), self.get(best[0], start, count)
                code.store(lower, self.at(k, start), count)
                code.store(-upper, self.at(best[0], start), count)

    def cholesky(self) -> None:
        """Turns the upper triangle of A into that of U, where U.T @ U is A."""
        code, left = self.code, self.spans(0, self.rows)
        for block, (first, count) in enumerate(left):
            spans = left[block:]
            for k in code.range(first, first + count):
                totals = self.less(k, (0, k), functools.partial(self.get, column=k), spans)
                code.store(totals[0], self.at(k, first), count)
                self.divide(k, totals, self.get(k, k).intrinsic("sqrt"), spans)
