"""The IR: a list of nodes, each an array of fixed shape and dtype.

A node's class is its op. Its fields are that op's settings, and the class's other attributes are
its traits: all that a pass needs to know of an op that it does not single out.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

Shape = tuple[int, ...]
BOOL, BYTE, INT64 = np.dtype(bool), np.dtype(np.uint8), np.dtype(np.int64)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
NATIVE_DTYPES = {np.dtype(code) for code in "?bBhHiIqQfd"}
FEW_STEPS = 8
LONG_RUN = 10**8  # entries; a loop that computes more looks out for Ctrl-C

# The traits of the elementwise functions, where they are not the usual ones.
COSTS = {"exp": 8, "log": 12, "tanh": 14, "erf": 20, "divide": 4, "sqrt": 6, "power": 50}
COSTS |= {"gammaln": 40, "psi": 30, "remainder": 100, "floor_divide": 100}
COSTS |= {"expm1": 10, "log1p": 14, "logaddexp": 24, "sin": 12, "cos": 12, "arctan2": 20}
COSTS |= dict.fromkeys(["erfc", "erfcx", "erfinv", "ndtr", "log_ndtr", "ndtri", "i0e", "i1e"], 30)
SLOW = {"exp", "expm1", "log", "log1p", "logaddexp", "tanh", "sin", "cos", "erf", "divide", "sqrt"}
SLOW |= {"reciprocal"}
GIVE_BOOLEANS = {"equal", "not_equal", "less", "less_equal", "greater_equal", "isfinite"}


class Window(NamedTuple):
    """Where an array's entries lie in a buffer, counted in entries."""

    strides: Shape
    offset: int = 0


@dataclass(eq=False, repr=False)
class Expr:
    """A node. Every one but a View has memory of its own, in C order."""

    args: tuple["Expr", ...]
    shape: Shape
    dtype: np.dtype

    name = ""  # as `kernels()` shows it
    kernel = "alone"  # "loops" if it may share a kernel with other ops, and "none" if it needs none
    splits = False  # threads may share its work
    is_kept = False  # even where nothing reads it, since it checks or calls something
    may_fail = False  # it can stop the program: it is kept, or so long that Ctrl-C may end it
    batches = False  # `all_steps.py` can compute it for all the steps of a loop at once

    @property
    def domain(self) -> Shape:
        """What its kernel loops over."""
        return self.shape

    @property
    def cost(self) -> float:
        """Roughly how many cycles it takes for each 64 bytes of its domain."""
        return COSTS.get(self.name, 0.5)

    @property
    def entries(self) -> int:
        """How many entries it computes."""
        return 0 if self.kernel == "none" else self.size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def base(self) -> "Expr":
        """The node whose memory holds this one's entries."""
        return self

    @property
    def window(self) -> Window:
        """Where in that memory they lie."""
        return dense_window(self.shape)

    @property
    def address(self) -> tuple["Expr", int]:
        """That memory, and the offset of the first entry."""
        return self.base, self.window.offset

    @property
    def is_in_order(self) -> bool:
        """Whether its entries are the first of that memory, in the same order."""
        return self.window == dense_window(self.shape)

    @property
    def number(self) -> Any:
        """The one number that fills this node, if it is such a constant, and otherwise None."""
        base = self.base
        return base.contents.item() if isinstance(base, Constant) and base.size == 1 else None

    def form(self, args: tuple["Expr", ...]) -> tuple[Any, ...]:
        """Its class and its fields, with other arguments. Nodes of equal form are equal arrays."""
        return type(self), args, *_reader(self.__match_args__)(self)


class Placeholder(Expr):
    """An input of a program, or of a loop's body."""

    kernel = "none"


class Empty(Expr):
    """Memory that holds nothing yet."""

    kernel = "none"


@dataclass(eq=False, repr=False)
class Constant(Expr):
    """Numbers that are the same in every call."""

    data: bytes
    kernel, batches = "none", True

    @property
    def contents(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


@dataclass(eq=False, repr=False)
class View(Expr):
    """A window on its argument, which is never a View itself."""

    where: Window
    kernel, batches = "none", True

    @property
    def base(self) -> Expr:
        return self.args[0]

    @property
    def window(self) -> Window:
        return self.where


@dataclass(eq=False, repr=False)
class Map(Expr):
    """A function of `kernels/maths.py`, entry by entry. Its arguments all have its own shape."""

    name: str
    kernel, splits, batches = "loops", True, True


@dataclass(eq=False, repr=False)
class Reduce(Expr):
    """Combines entries by a function such as "add". It keeps those axes, with length 1."""

    how: str
    axes: Shape
    name, kernel, splits, batches = "reduce", "loops", True, True

    @property
    def domain(self) -> Shape:
        return self.args[0].shape


@dataclass(eq=False, repr=False)
class Gather(Expr):
    """A window on its first argument. The second has an offset that shifts each entry."""

    where: Window
    name, kernel, splits = "gather", "loops", True


@dataclass(eq=False, repr=False)
class Put(Expr):
    """Its first argument, with the second written into a window. A third has offsets, as above."""

    where: Window
    mode: Literal["set", "add", "fill"]  # the last sets entries that held nothing
    name, kernel = "put", "loops"

    @property
    def offsets(self) -> Expr | None:
        return self.args[2] if len(self.args) > 2 else None

    @property
    def is_small(self) -> bool:
        """Whether it changes so little of an array that a copy would take most of its time."""
        return self.mode != "fill" and 16 * self.args[1].size < self.size

    @property
    def splits(self) -> bool:  # type: ignore[override]
        return not self.offsets  # or two threads might write to one entry

    @property
    def domain(self) -> Shape:
        return self.args[1].shape


class Matmul(Expr):
    """The product of A and B, which have the same batch axes."""

    name, splits, batches = "matmul", True, True

    @property
    def cost(self) -> float:
        return self.args[1].shape[-2] / 2


class Packed(Expr):
    """A matrix cut into panels of columns, which lie one after another. Its rows are padded."""

    name, splits, cost = "packed", True, 6


class PackedMatmul(Expr):
    """A @ B, given A and a Packed B."""

    name, splits, cost = "packed_matmul", True, Matmul.cost


class GatherMatmul(Expr):
    """A @ B, given A's source, B, and where in the source A's rows and its columns lie."""

    name, splits, cost = "gather_matmul", True, Matmul.cost


class ScatterMatmul(Expr):
    """A @ B, given A, a stack of Bs, where each row is added, and each B's shift of that."""

    name, splits = "scatter_matmul", True

    @property
    def cost(self) -> float:
        return self.args[0].shape[0] * self.args[1].size / self.size / 2


@dataclass(eq=False, repr=False)
class Winograd(Expr):
    """A convolution by 3×3 filters, or one of its gradients, with the channels last.

    Of the input, the output and the filters it is given two, and then an Empty with a row of
    working space for each part. It gives the `wanted` one: of the filters, a term for each part.
    """

    wanted: Literal["output", "input", "filters"]
    side: int  # of a patch of the output
    parts: int
    name, splits, cost = "winograd", True, 60

    @property
    def domain(self) -> Shape:
        return self.args[1].shape if self.wanted == "filters" else self.shape


class Transposed(Expr):
    """A copy of a View whose rows are columns in memory."""

    name, splits, batches, cost = "transposed", True, True, 6


class Turned(Transposed):
    """A copy of a View, in whose own order later ops had better work. See `layouts.py`."""


@dataclass(eq=False, repr=False)
class Factor(Expr):
    """Matrices, each with any columns to solve for on its right, after a method of `factor.py`."""

    method: str
    name = "factor"

    @property
    def cost(self) -> float:
        return 2 * self.shape[-2]


class Block(NamedTuple):
    """Memory whose address a Routine passes."""

    arg: int  # the argument that it is, or starts as a copy of, or else 0
    start: int | None  # in the result, or None for the argument itself
    size: int  # for each matrix. With 0, `start` is in the working space instead


@dataclass(eq=False, repr=False)
class Routine(Expr):
    """A routine of LAPACK, called for each row of its arguments at which the first is true.

    It starts with a 1 for each call that was made and succeeded, or else a 0. Its Blocks follow.
    """

    parameters: tuple[int | Block, ...]
    work: int  # how many entries of working space it needs
    name: str
    cost = 100


class Check(Expr):
    """Stops the program unless its argument, one boolean, is true."""

    name, is_kept, may_fail, cost = "check", True, True, 4


@dataclass(eq=False, repr=False)
class Call(Expr):
    """What a Python function gives for its arguments."""

    function: Callable[..., Any]
    is_pure: bool = False  # it has no effects
    name, may_fail, cost = "call", True, 4

    @property
    def is_kept(self) -> bool:  # type: ignore[override]
        return not self.is_pure


@dataclass(eq=False, repr=False)
class Scan(Expr):
    """A loop. Its arguments, counts, direction and gate are those of `core.loops.Loop`.

    It holds the graph of one step, its *body*, which shares no node with the graph outside.
    Its own memory is the body's arena.
    """

    nodes: tuple[Expr, ...]
    inputs: tuple[Expr, ...]  # one for each argument; for the sliced, a row
    outputs: tuple[Expr, ...]  # the next carries, and then a row of each stacked result
    carries: int
    sliced: int
    length: int | None
    reverse: bool
    gate: int | None
    layout: Any = None  # of its kernels, once it is scheduled, unless it stays in registers
    name, cost = "scan", 4

    @property
    def domain(self) -> Shape:
        """The entries that it will probably compute. One with a gate may well stop early."""
        steps = self.length if self.gate is None and self.length else FEW_STEPS
        each = sum(x.domain[0] if type(x) is Scan else x.entries for x in self.nodes)
        return (steps * (1 + each),)

    @property
    def entries_a_step(self) -> int:
        return 1 + sum(node.entries for node in self.nodes)

    @property
    def entries(self) -> int:
        return (self.length or LONG_RUN) * self.entries_a_step

    @property
    def splits(self) -> bool:  # type: ignore[override]
        """Whether threads might each take some rows through all the steps. `writing.py` decides."""
        kernels = self.layout.kernels if self.layout and self.gate is None else []
        by_rows = all(x.may_split() and 0 not in (x.reduced or ()) for x in kernels)
        return by_rows and len({x.domain[:1] for x in kernels}) == 1 and not self.may_fail

    @property
    def is_long(self) -> bool:
        return self.length is None or self.entries > LONG_RUN

    @property
    def is_kept(self) -> bool:  # type: ignore[override]
        return any(node.is_kept for node in self.nodes)

    @property
    def may_fail(self) -> bool:  # type: ignore[override]
        return self.is_long or any(node.may_fail for node in self.nodes)


@dataclass(eq=False, repr=False)
class ScanResult(Expr):
    """The last carry, or the stacked rows, for an output of a Scan. That one's kernel writes it."""

    index: int
    entries = 0


@functools.cache
def _reader(fields: tuple[str, ...]) -> Callable[[Expr], tuple[Any, ...]]:
    return operator.attrgetter(*fields[1:])


@functools.lru_cache(1024)
def dense_window(shape: Shape) -> Window:
    """The Window of C order. Here, as in every Window, an axis of length 1 has stride 0."""
    strides = [math.prod(shape[axis + 1 :]) * (n != 1) for axis, n in enumerate(shape)]
    return Window(tuple(strides))


def squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1) if 1 in shape else shape


@functools.cache
def canonical_dtype(dtype: np.dtype) -> np.dtype:
    """NumPy's own object for a dtype. Native code compares addresses, and equal ones can differ."""
    return np.dtype(dtype.name)


def copy_of(node: Expr) -> Map:
    """A copy that belongs to no graph, and so is merged with no other."""
    return Map((node,), node.shape, node.dtype, "copy")
