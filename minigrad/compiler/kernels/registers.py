"""Values in registers, whose Python operators write LLVM instructions."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from ..ir import BOOL


def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    by_kind = {"O": "ptr", "b": "i1", "f": "float" if dtype.itemsize == 4 else "double"}
    name = by_kind.get(dtype.kind) or f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def lanes_for(count: int) -> int:
    """The narrowest vector, a power of two, that holds this many entries."""
    return 1 << (count - 1).bit_length()


class Emitter(Protocol):
    """What a register asks of the function that is being written."""

    has_fma: bool

    def emit(self, text: str, dtype: np.dtype, lanes: int = 1) -> "Val": ...
    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> "Val": ...
    def vector(self, scalars: Any, lanes: int) -> "Val": ...
    def call(self, callee: Any, args: Any, dtype: Any = ..., lanes: int = 1) -> "Val": ...
    def range(self, start: Any, stop: Any, carried: Any = None) -> Any: ...
    def when(self, condition: Any, carried: Any = None) -> Any: ...


class Val:
    """A scalar or a vector in a register. Its operators write instructions."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: Emitter, name: str, dtype: np.dtype, lanes: int = 1) -> None:
        self.code, self.name, self.dtype, self.lanes = code, name, dtype, lanes
        self.type = type_name(dtype, lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> "Val":
        """A Python number as a constant of this value's type."""
        return other if type(other) is Val else self.code.constant(other, self.dtype, self.lanes)

    def op(self, names: str, other: Any, dtype: np.dtype | None = None) -> "Val":
        """`names` gives the instruction for floats, signed integers and unsigned ones."""
        choices = names.split(",")
        name = choices[min({"f": 0, "i": 1}.get(self.dtype.kind, 2), len(choices) - 1)]
        text = f"{name} {self}, {self.like(other).name}"
        return self.code.emit(text, dtype or self.dtype, self.lanes)

    def __add__(self, other: Any) -> "Val":
        return self.op("fadd,add", other)

    def __sub__(self, other: Any) -> "Val":
        return self.op("fsub,sub", other)

    def __rsub__(self, other: Any) -> "Val":
        return self.like(other) - self

    def __mul__(self, other: Any) -> "Val":
        return self.op("fmul,mul", other)

    def __truediv__(self, other: Any) -> "Val":
        return self.op("fdiv,udiv", other)

    def __mod__(self, other: Any) -> "Val":
        return self.op("urem", other)

    def __and__(self, other: Any) -> "Val":
        return self.op("and", other)

    def __or__(self, other: Any) -> "Val":
        return self.op("or", other)

    def __xor__(self, other: Any) -> "Val":
        return self.op("xor", other)

    def __lshift__(self, other: Any) -> "Val":
        return self.op("shl", other)

    def __rshift__(self, other: Any) -> "Val":
        return self.op(",ashr,lshr", other)

    def __lt__(self, other: Any) -> "Val":
        return self.op("fcmp olt,icmp slt,icmp ult", other, BOOL)

    def __le__(self, other: Any) -> "Val":
        return self.op("fcmp ole,icmp sle,icmp ule", other, BOOL)

    def __gt__(self, other: Any) -> "Val":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Val":
        return self.like(other) <= self

    def __eq__(self, other: Any) -> "Val":  # type: ignore[override]
        return self.op("fcmp oeq,icmp eq", other, BOOL)

    def __ne__(self, other: Any) -> "Val":  # type: ignore[override]
        return self.op("fcmp une,icmp ne", other, BOOL)

    def __invert__(self) -> "Val":
        return self ^ self.code.constant(-1, self.dtype, self.lanes)

    def __neg__(self) -> "Val":
        if self.dtype.kind != "f":
            return 0 - self
        return self.code.emit(f"fneg {self}", self.dtype, self.lanes)

    __radd__, __rmul__ = __add__, __mul__

    def choose(self, yes: Any, no: Any) -> "Val":
        """`yes` in the lanes where this is true, and `no` in the others."""
        model = yes if type(yes) is Val else no
        text = f"select {self}, {model.like(yes)}, {model.like(no)}"
        return self.code.emit(text, model.dtype, model.lanes)

    def convert(self, instruction: str, dtype: Any) -> "Val":
        dtype = np.dtype(dtype)
        text = f"{instruction} {self} to {type_name(dtype, self.lanes)}"
        return self.code.emit(text, dtype, self.lanes)

    def intrinsic(self, name: str, *others: Any) -> "Val":
        """An LLVM intrinsic whose arguments and result all have this value's type."""
        args = [self, *map(self.like, others)]
        return self.code.call(f"llvm.{name}.{self.suffix}", args, self.dtype, self.lanes)

    @property
    def suffix(self) -> str:
        scalar = f"{'f' if self.dtype.kind == 'f' else 'i'}{8 * self.dtype.itemsize}"
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def shuffle(self, picks: Sequence[int], other: "Val | None" = None) -> "Val":
        """The chosen lanes of this vector followed by `other`."""
        if len(picks) == 1:
            return self.code.emit(f"extractelement {self}, i32 {picks[0]}", self.dtype)
        order = ", ".join(f"i32 {pick}" for pick in picks)
        text = f"shufflevector {self}, {other or self}, <{len(picks)} x i32> <{order}>"
        return self.code.emit(text, self.dtype, len(picks))

    def any(self) -> "Val":
        name = f"llvm.vector.reduce.or.v{self.lanes}i1"
        return self if self.lanes == 1 else self.code.call(name, [self], BOOL)

    def lane(self, position: int) -> "Val":
        return self if self.lanes == 1 else self.shuffle([position])

    def widened(self, lanes: int) -> "Val":
        """The same lanes, repeated to fill a longer vector."""
        if self.lanes == 1:
            return self.splat(lanes)
        return self.shuffle([i % self.lanes for i in range(lanes)])

    def splat(self, lanes: int) -> "Val":
        return self if lanes == 1 else self.code.vector([self], lanes).shuffle([0] * lanes)
