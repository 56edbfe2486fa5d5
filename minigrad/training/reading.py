"""What standard errors need to know of a loss, and read from its graph."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.op import Kind
from ..engine.value import Value
from ..transforms.tape import Tape

_LOGS = "log", "output"  # the second is one of several results, as of `slogdet`
_DEGREES = {"sqrt": 0.5, "square": 2}
_ROOTS = {"hypot", "length", "sqrt"}
_NOT_SQUARES = (
    'of="squares" needs a loss that adds up squared residuals, such as (weights * residuals**2)'
    ".sum(). Put a weight that the parameters move inside the square, and square the parts of a "
    "distance. Whiten correlated residuals first, as np.linalg.solve(np.linalg.cholesky(C), r) "
    'does. For a likelihood, use of="likelihood"'
)
_UNCLEAR = (
    "it is not clear whether the loss is a total or a mean, which changes the errors: write it as "
    "the total negative log-likelihood, in natural logarithms and with nothing to scale it, such "
    'as -logpdfs.sum() or 0.5 * ((r / sigma) ** 2).sum(). Once it is, say so with of="total"'
)
_MOST_WAYS = 10_000  # to one node. A running mean has twice as many for each step


class Reading:
    """The graph of a loss, in which whatever does not move with the parameters is a constant."""

    def __init__(self, loss: Value, params: Sequence[Value]) -> None:
        self.loss, self.params = loss, params
        self.order: list[Any] = Tape(loss, params, independent=False).order
        self.live = set(self.order)

    def residuals(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The residuals that a sum of squares adds up, the weight of each, and their Jacobian."""
        squares, reached, degree = [], {self.loss.node}, 1.0
        for node in filter(reached.__contains__, self.order):
            if self._squared(node):
                squares.append(node)
            elif self._keeps_squares(node):
                reached.update(node.parents)
                degree *= node.args[1] if _name(node) == "power" else _DEGREES.get(_name(node), 1)
            else:
                raise ValueError(_NOT_SQUARES)
        tape = Tape(self.loss, [self.loss.wrap(x.out, x) for x in squares], independent=False)
        parts: list[Any] = []
        slopes = tape.pull(self.loss.ones(), record=False)
        for node, slope in zip(squares, slopes):
            (base, x), weight = self._squared(node)
            weight = weight / (2 * node.out) if _name(node) == "length" else weight
            parts += self._rows(base, x, weight * np.asarray(slope))
        residuals, weights, jacobian = map(np.concatenate, zip(*parts))
        if weights.min() < 0 < weights.max():
            raise ValueError(_NOT_SQUARES)
        # By Euler's rule for a homogeneous function, which an added constant breaks.
        total = sum(np.nansum(slope * node.out) for node, slope in zip(squares, slopes))
        if not np.isclose(total, degree * self.loss.item(), rtol=1e-5, atol=0):
            raise ValueError(
                "a constant is added to the squares, which may be residuals that no parameter "
                "moves: leave it out, or square them all at once, as (np.stack(r) ** 2).sum() does"
            )
        if self._are_mirrored(residuals, jacobian):
            raise ValueError(
                "the residuals come in mirrored pairs, as the fft of real data does, so each "
                "reading would count twice: fit the rfft"
            )
        if np.sum((residuals == 0) & ~jacobian.any(axis=1)) > 1:  # one may be a point at (0, 0)
            raise ValueError(
                "several residuals are 0 whatever the parameters, so it is not clear that they are "
                "readings. They may be masked rows, blanks, or the known start of an ODE: leave "
                "them out, as (r[used] ** 2).sum() does"
            )
        return residuals, abs(weights), jacobian

    def _are_mirrored(self, residuals: np.ndarray, jacobian: np.ndarray) -> bool:
        """Whether most have a twin. Repeated readings may tie too, but never in opposite signs."""
        rows = np.column_stack([residuals, jacobian])[np.argsort(abs(residuals))]
        rows = rows[rows.any(axis=1)]
        rounding = 1e-6 * abs(rows).max(axis=0, initial=0)
        equal, opposite = (np.all(abs(rows[1:] - x * rows[:-1]) <= rounding, 1) for x in (1, -1))
        may_be_ties = not opposite.any() and "dft" not in map(_name, self.order)
        return not may_be_ties and 4 * np.sum(equal | opposite) >= len(rows)

    def _rows(
        self, node: Any, x: Any, weight: Any, is_part: bool = False
    ) -> Iterator[tuple[Any, ...]]:
        """The same three for `weight * x**2`, where `node` made `x`."""
        node, x, factors = self._unscaled(node, x)
        weight, name = np.where(weight == 0, 0, weight * math.prod(factors) ** 2), _name(node)
        if name in ("abs", "hypot") and all(self._moving(node)):  # `abs(z)` holds two residuals
            if all(np.shape(part) == np.shape(x) for part in node.args):
                for parent, part in zip(node.parents, node.args):
                    yield from self._rows(parent, part, weight, is_part=True)
                return
        tape = Tape(self.loss.wrap(x, node), self.params, independent=False)
        is_a_size = name == "power" or not _ROOTS.isdisjoint(map(_name, tape.order))
        if is_a_size and np.all(x >= 0):  # a distance, which stands for who knows how many
            raise ValueError(_NOT_SQUARES)
        weight, jacobian = np.ravel(weight * np.ones_like(x)), np.hstack(tape.jacobian(False))
        is_masked = (is_part or _may_mask(node)) & (np.ravel(x) == 0) & ~jacobian.any(axis=1)
        yield tuple(each[(weight != 0) & ~is_masked] for each in (np.ravel(x), weight, jacobian))

    def _moving(self, node: Any) -> list[bool]:
        return [parent in self.live for parent in node.parents]

    def _unscaled(self, node: Any, x: Any) -> tuple[Any, Any, list[Any]]:
        """Go back past constant factors, to a node and its numbers. The factors come third."""
        if node not in self.live:  # it is all constant
            return node, x, [x]
        factors: list[Any] = []
        while (factor := self._factor(node)) is not None and _name(node) != "matmul":
            if np.shape(node.args[i := self._moving(node).index(True)]) != np.shape(x):
                break
            node, x, factors = node.parents[i], node.args[i], [*factors, factor]
        return node, x, factors

    def _factors(self, node: Any, x: Any, depth: int = 4) -> list[Any]:
        """The constants in a product, as in `2 * n * s * s`."""
        node, _, factors = self._unscaled(node, x)
        if depth and node in self.live and _name(node) == "multiply" and all(self._moving(node)):
            for parent, part in zip(node.parents, node.args):
                factors = factors + self._factors(parent, part, depth - 1)
        return factors

    def _factor(self, node: Any) -> Any:
        """The constant that it multiplies by, if that is all it does."""
        name, moving = _name(node), self._moving(node)
        if name in ("multiply", "matmul") and not all(moving):
            return node.args[moving.index(False)] * 1.0
        if name == "divide" and not moving[1]:
            return np.divide(1.0, node.args[1])
        return -1.0 if name == "negative" else None

    def _weights_within(self, node: Any) -> Iterator[Any]:
        """The constants of an op whose doubling doubles its result."""
        for i, is_moving in enumerate(self._moving(node)):
            args = [2 * x if j == i else x for j, x in enumerate(node.args)]
            doubled = node.op.forward(*args, **node.settings)
            if not is_moving and np.array_equal(doubled, 2 * node.out):
                yield node.args[i]

    def _squared(self, node: Any) -> Any:
        """If it is `weight * x**2`, or the sum of that or its root: x with its node, and weight."""
        name = _name(node)
        if name in ("multiply", "matmul") and all(self._moving(node)):
            (base, x, left), (_, y, right) = map(self._unscaled, node.parents, node.args)
            fits = np.size(node.out) == (1 if name == "matmul" else np.size(x))
            if fits and np.array_equal(np.ravel(x), np.ravel(y), equal_nan=True):
                weight = math.prod(left) * np.reshape(
                    math.prod(right, start=np.ones_like(y)), np.shape(x)
                )
                return (base, x), weight
        is_second = name == "power" and not self._moving(node)[1] and np.all(node.args[1] == 2)
        if (is_second or name == "square") and _name(node.parents[0]) != "length":
            return (node.parents[0], node.args[0]), 1.0
        is_one_norm = name == "length" and np.size(node.out) == 1
        return is_one_norm and ((node.parents[0], node.args[0]), 1.0)

    def _may_be_normal(self, node: Any) -> bool:
        """Whether it squares, or divides by what may be a variance."""
        moving = self._moving(node)
        is_quadratic = self._squared(node) or (_name(node) == "matmul" and all(moving))
        return bool(is_quadratic) or (_name(node) == "divide" and moving[1])

    def _keeps_squares(self, node: Any) -> bool:
        """Whether it only weighs and adds, or takes a root or a power of the total."""
        if _name(node) in ("sqrt", "power", "square"):
            return not any(self._moving(node)[1:]) and np.size(node.out) == 1
        return self._is_linear(node)

    def _is_linear(self, node: Any) -> bool:
        is_linear = node.op and (node.op.linear or node.op.view or node.op.name == "where")
        return bool(is_linear) or self._factor(node) is not None

    def terms_averaged(self, is_level: bool) -> int:
        """By how many a negative log-likelihood has been divided, which is 1 for a total.

        It `is_level` if repeating its rows left it as it was. Only the forms in `Way.divisor` are
        known. The largest sum decides, but any part that is not divided speaks against a mean.
        """
        # A loop adds its terms one by one, so ways that are alike count as one sum.
        ways, is_normal = list(self._ways()), any(map(self._may_be_normal, self.order))
        alike = Counter((x.terms, end, x.divisor(*end, is_level, is_normal)) for x, end in ways)
        found = [(terms * times, by) for (terms, _, by), times in alike.items() if by != 0]
        most = max((terms for terms, _ in found), default=0)
        may_be_a_prior = most <= sum(x.size for x in self.params)  # then nothing may be unknown
        largest = {by for terms, by in found if terms == most and by}
        others = {by for _, by in found if by != 1 and (by or may_be_a_prior)}
        # A total has the log of a scale once for each reading. A mean has it once, or half.
        logs = sum(way.terms * math.prod(way.outer) for way, end in ways if end[0] in _LOGS)
        if max(largest, default=1) > 1 and not is_level:
            others |= {1 for way, end in ways if way.is_undivided(*end, max(largest))}
        if len(largest) == 1 and others <= largest and not (0 < logs <= 1 and max(largest) <= 2):
            return largest.pop()
        raise ValueError(_UNCLEAR)

    def _ways(self) -> Iterator[tuple["Way", tuple[str, bool]]]:
        """Each way from the loss to a leaf or an op that bends, its name, and if it squares."""
        ways: dict[Any, set[Way]] = defaultdict(set, {self.loss.node: {Way()}})
        for node in filter(ways.__contains__, self.order):
            name, here, is_square = _name(node), ways[node], bool(self._squared(node))
            onward = list(node.parents) if self._is_linear(node) else []
            if onward and len(here) > _MOST_WAYS:
                raise ValueError(_UNCLEAR)
            if name in ("sum", "matmul", "length"):
                here = {way.summed(node.args[self._moving(node).index(True)]) for way in here}
            if name == "cross_entropy":  # which adds up and divides by itself
                rows = np.ones(
                    count if (count := int(node.settings["count"])) > 1 else len(node.args[0])
                )
                here = {way.scaled(1 / count).summed(rows) for way in here}
            elif name in ("add", "subtract"):
                here = {way.added() for way in here}
            elif (factor := self._factor(node)) is not None:
                here = {way.scaled(factor) for way in here}
            elif name in ("multiply", "divide", "matmul"):  # as in `squares / (2 * n * s**2)`
                left, right = map(self._factors, node.parents, node.args)
                right = [1 / x for x in right] if name == "divide" else right
                if name != "matmul" and np.size(node.out) == 1 and not is_square:
                    ways[node.parents[0]] |= {way.scaled(*right) for way in here}
                    if name == "multiply":
                        ways[node.parents[1]] |= {way.scaled(*left) for way in here}
                is_twice = np.array_equal(*node.args)  # then the factors are the residual's own
                here = here if is_twice else {way.scaled(*left, *right) for way in here}
            elif node.op and node.op.pointwise:  # as in `xlogy(weights, p)`
                here = {way.scaled(*self._weights_within(node)) for way in here}
            for parent in onward:
                ways[parent] |= {way for way in here if len(way.outer + way.inner) < 9}
            if not onward:
                yield from ((way, (name, is_square)) for way in here)


class Way(NamedTuple):
    """What is done to some terms on their way into the loss."""

    terms: int = 1  # how many the outermost sum adds up
    counts: tuple[int, ...] = ()  # what a plain mean of them may divide by
    outer: tuple[float, ...] = ()  # the constant factors outside that sum
    inner: tuple[float, ...] = ()  # and inside it, where weights are known by the largest
    is_bare: bool = True  # nothing is added to each term
    is_shared: bool = False  # their weights add up to 1, or to a half
    within: tuple[int, ...] = ()  # how many are added up within each term, by further sums

    def summed(self, x: Any) -> "Way":
        if np.size(x) < 2:
            return self
        if self.terms > 1:
            return self._replace(within=(*self.within, x.size // self.terms))
        is_masked = 2 * np.count_nonzero(x) <= x.size
        return self._replace(terms=x.size, counts=() if is_masked else (x.size, len(x)))

    def added(self) -> "Way":
        """What shrinks several parts of a term at once scales the loss, and is no variance."""
        small, large = tuple(x for x in self.inner if x < 1), tuple(x for x in self.inner if x > 1)
        return self._replace(outer=self.outer + small, inner=large, is_bare=self.terms == 1)

    def scaled(self, *factors: Any) -> "Way":
        way = self
        for factor in map(np.abs, factors):
            if np.size(factor) > 1 and np.isclose(factor.sum(), [1, 0.5]).any():
                way = way._replace(is_shared=way.is_shared or factor.max() < 1)
            if (top := float(np.max(factor, initial=0))) != 1:
                outer, inner = ((), (top,)) if way.terms > 1 else ((top,), ())
                way = way._replace(outer=way.outer + outer, inner=way.inner + inner)
        return way

    def is_undivided(self, end: str, is_square: bool, count: int) -> bool:
        """Whether it shows no sign of a mean's count, and is neither a penalty nor a lone term."""
        factors = self.outer + self.inner
        is_lone = self.terms == 1 and (bool(end) or not factors)
        is_divided = any(math.isclose(x * count, 1, rel_tol=1e-6) for x in factors)
        return not (is_divided or is_lone or is_square or 0 in factors)

    def divisor(self, end: str, is_square: bool, is_level: bool, is_normal: bool) -> int | None:
        """1 for a total, the count for a plain mean, 0 for no evidence, and otherwise None."""
        if not end:  # a term that is linear may show a mean, but its factors are mostly data
            count = self.divisor("linear", False, is_level, is_normal)
            return count if count and count > 1 else 0
        if end in _LOGS and self.terms == 1 and self.outer == (0.5,):
            return 0  # half the log of a variance, or of a determinant, is in totals and in means
        if 0 in self.outer + self.inner:
            return 0
        if end in ("log2", "log10"):
            return None
        small = [x for x in self.outer + self.inner if x < 1]
        is_normal |= small == [0.5] and 2 not in self.within
        if small == [0.5] and is_normal and self.terms == 2 and not (is_square or is_level):
            return None  # the half of a normal density, or a mean of two
        if 0.5 in small and is_normal and (is_square or self.terms != 2):
            small.remove(0.5)  # one half belongs to a normal density. Any other is a mean of two
        if any(math.isclose(2 * x * self.terms, 1, rel_tol=1e-6) for x in small):
            return None  # the half and a count in one
        count = next(
            (n for n in self.counts if small and math.isclose(small[0] * n, 1, rel_tol=1e-6)), 0
        )
        is_enlarged = 1 < max(self.outer, default=0) < self.terms
        is_enlarged &= not (is_square and self.is_bare)  # then it is a precision
        if count and len(small) == 1 and not self.is_shared:
            if any(math.isclose(x, count) for x in self.outer):  # the mean is multiplied again
                return 1
            if is_enlarged:
                return None
            # Squares over n are also a total, if the variance of the noise happens to be n.
            return count if is_level or not (is_square and self.is_bare) else None
        if any(math.isclose(x * n, 1, rel_tol=1e-6) for x in small for n in self.within):
            return None  # a sum of means
        if is_square and not (count or self.is_shared):  # weights in the sum are 1 / variance
            small = [x for x in small if x in self.outer]
        return None if small or is_enlarged or is_level or self.is_shared else 1


def _may_mask(node: Any) -> bool:
    """Whether it, or an op whose entries it only passes on, puts other numbers in their place."""
    while node and node.op and node.op.linear and len(node.parents) == 1:
        node = node.parents[0]
    return bool(node and node.op) and node.op.kind is Kind.SELECTS


def _name(node: Any) -> str:
    return node.op.name if node and node.op else ""
