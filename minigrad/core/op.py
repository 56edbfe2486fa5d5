"""`Op`, a function with its derivative, and `bind`, which decides who runs it."""

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from numpy import False_, True_, ndarray

from .reading import as_array
from .standin import Array, StandIn, outermost

Rule = Callable[..., Any]
Settings = dict[str, Any]
NO_SETTINGS: Settings = {}
_PLAIN = {float, int, bool}


class Kind(enum.Enum):
    """How an op passes on the news that some entries of its result were never used."""

    ELEMENTWISE = enum.auto()  # entry by entry, with slopes that may be infinite or NaN
    MOVES = enum.auto()  # only moves, adds or negates entries
    SELECTS = enum.auto()  # moves some entries and drops the others
    MIXES = enum.auto()  # anything else: as `bilinear` or `reads` says, or else all or nothing


@dataclass
class Masked:
    """A gradient with its mask of the entries in use, or None if all are."""

    grad: Array
    used: Array | None = None

    def __add__(self, other: "Masked") -> "Masked":
        is_whole = self.used is None or other.used is None
        return Masked(self.grad + other.grad, None if is_whole else self.used | other.used)  # type: ignore[operator]


def unmasked(g: Array) -> tuple[Array, Array]:
    """A gradient and its mask, whether it is `Masked`, plain, or None for a result not used."""
    if type(g) is not Masked:
        return g, False_ if g is None else True_
    return g.grad, True_ if g.used is None else g.used


@dataclass(slots=True, eq=False)
class Op:
    """A forward function, and a derivative rule for each array argument.

    A rule takes `(g, out, *arrays, **settings)`, where `g` is the gradient of the result `out`,
    and gives that argument's gradient. The engine undoes any broadcasting.

    A `joint` op has one rule, which gives a list of all its arguments' gradients. If `forward`
    gives a tuple, `out` and `g` are tuples too, with None in `g` for a result that was not used.
    To save a value for the rule, give it as one more result.
    """

    name: str
    forward: Callable[..., Any]
    rules: Sequence[Rule]
    kind: Kind = Kind.MIXES
    joint: bool = False
    pointwise: bool = False  # each entry comes from the same entry of each argument
    linear: bool = False  # in all its arguments together
    scalar: Callable[..., float] | None = None  # the same on Python floats
    view: bool = False  # NumPy's result would share memory with the argument
    bilinear: bool = False  # a product of its first two arguments, to which any third is added
    # From a mask of a result and the op's own arguments, a mask of what it reads in each of them.
    reads: Callable[..., Sequence[Array]] | None = None
    # The other way: from masks of the arguments, masks of their entries that cannot change, the
    # result and the op's own arguments, a mask of what each of the first reaches in the result.
    reaches: Callable[..., list[Array]] | None = None
    takes_masks: bool = False  # its rule is given `Masked` gradients, when masks are followed
    may_skip: bool = False  # it may not read a NaN that it is given. If it does, its slopes are NaN
    # For each of two arguments, a test of `(out, other)`: where the other alone fixes the result.
    absorbing: Sequence[Callable[[Array, Array], Array] | None] = ()
    steep: bool = False  # its slope may be infinite or NaN where its result is finite: sqrt(0)
    rough: bool = False  # the same, but only from the second derivative on: norm(0)
    kinked: bool = False  # its slope jumps where a minimum may well lie, as that of relu does
    # It keeps what is infinite so and makes no infinity, or is a choice that drops no NaN. If that
    # depends on its last argument, this is a test of that: a Python number, or else None.
    tame: bool | Callable[[float | None], bool] = False
    square: "Op | None" = None  # for an op with a kink: its square, as one op that has none
    exponent: Callable[..., Any] | None = None  # from its arguments: the power of the first it is
    scales: tuple[int, ...] = ()  # the arguments to each of which its result is proportional
    # For an op that stands for many (`engine/summaries.py`): from its node, the nodes of those.
    nodes: Callable[[Any], list[Any]] | None = None
    # For a compiled loop, whose rule takes and gives `Masked` gradients: vets a pass's results.
    after_pass: Callable[[Array, list[Array]], None] | None = None
    # Also for a loop: from masks of what can change in its arguments, those for its results and
    # then for its arguments. Its rule's `g` is a pair, of the gradients and any such masks.
    spreads: Callable[..., tuple[Array, ...]] | None = None

    def __post_init__(self) -> None:
        self.pointwise |= self.kind is Kind.ELEMENTWISE
        self.linear |= self.kind is Kind.MOVES
        self.rough |= self.square is not None

    def __call__(self, *operands: Array, **settings: Any) -> Any:
        return bind(self, operands, settings)


def bind(op: Op, operands: Sequence[Array], settings: Settings) -> Any:
    """Hand an op to the operand of the highest level, or if all are plain, run it."""
    taker = None
    level: float = 0
    for operand in operands:
        if type(operand) in _PLAIN or (type(operand) is ndarray and not operand.dtype.hasobject):
            continue
        if isinstance(operand, StandIn):
            if operand.level > level:
                taker, level = operand, operand.level
        elif (array := as_array(operand)) is not operand:  # a list may hold stand-ins
            return bind(op, [array if x is operand else x for x in operands], settings)
    if taker is None:
        return op.forward(*map(as_array, operands), **settings)
    return taker.process(op, operands, settings)


def bind_with(extra: Any, op: Op, operands: Sequence[Array], settings: Settings) -> Any:
    """`bind`, for an op with a condition or an index among its settings, which may be a batch."""
    taker = outermost((extra,))
    if taker is None or taker.level <= 1:
        return bind(op, operands, settings)
    operands = [as_array(x) for x in operands]
    return outermost((*operands, taker)).process(op, operands, settings)
