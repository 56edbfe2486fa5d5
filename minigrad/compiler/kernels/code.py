"""A small writer of LLVM IR: values whose operators write instructions, and functions of them."""

import functools
import hashlib
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..ir import BOOL, BYTE, INT64, Expr, Shape, Window

POINTER = np.dtype(object)
INT32 = np.dtype(np.int32)


class Vectors(NamedTuple):
    """What a processor's vector unit offers."""

    size: int  # in bytes
    registers: int
    masks: bool  # loads and stores can skip lanes at no cost


@dataclass(frozen=True)
class Function:
    """Named by a hash of its text, so that equal kernels are compiled once."""

    name: str
    text: str
    needs: frozenset["Function"] = frozenset()

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def declaration(self) -> str:
        return self.text.split(" #0", 1)[0].replace("define", "declare", 1)

    def unoptimized(self) -> "Function":
        """The same, to be compiled in half the time into code that is a fifth slower."""
        name = f"{self.name}_unoptimized"
        head, body = self.text.split(" {\n", 1)
        text = f"{head.replace(self.name, name)} noinline optnone {{\n{body}"
        return Function(name, text, self.needs)


@functools.cache
def type_name(dtype: np.dtype, lanes: int = 1) -> str:
    by_kind = {"O": "ptr", "b": "i1", "f": "float" if dtype.itemsize == 4 else "double"}
    name = by_kind.get(dtype.kind) or f"i{8 * dtype.itemsize}"
    return name if lanes == 1 else f"<{lanes} x {name}>"


def lanes_for(count: int) -> int:
    """The narrowest vector, a power of two, that holds this many entries."""
    return 1 << (count - 1).bit_length()


def _operator(names: str, dtype: np.dtype | None = None) -> Callable[["Val", Any], "Val"]:
    return lambda x, y: x.op(names, y, dtype)


class Val:
    """A scalar or a vector in a register. Its operators write instructions."""

    __slots__ = ("code", "dtype", "lanes", "name", "type")

    def __init__(self, code: "Code", name: str, dtype: np.dtype, lanes: int = 1) -> None:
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

    __add__ = __radd__ = _operator("fadd,add")
    __sub__ = _operator("fsub,sub")
    __mul__ = __rmul__ = _operator("fmul,mul")
    __truediv__ = _operator("fdiv,udiv")
    __mod__ = _operator("urem")
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rshift__ = _operator(",ashr,lshr")
    __lt__ = _operator("fcmp olt,icmp slt,icmp ult", BOOL)
    __le__ = _operator("fcmp ole,icmp sle,icmp ule", BOOL)
    __eq__ = _operator("fcmp oeq,icmp eq", BOOL)  # type: ignore[assignment]
    __ne__ = _operator("fcmp une,icmp ne", BOOL)  # type: ignore[assignment]

    def __rsub__(self, other: Any) -> "Val":
        return self.like(other) - self

    def __gt__(self, other: Any) -> "Val":
        return self.like(other) < self

    def __ge__(self, other: Any) -> "Val":
        return self.like(other) <= self

    def __invert__(self) -> "Val":
        return self ^ self.code.constant(-1, self.dtype, self.lanes)

    def __neg__(self) -> "Val":
        if self.dtype.kind != "f":
            return 0 - self
        return self.code.emit(f"fneg {self}", self.dtype, self.lanes)

    def __abs__(self) -> "Val":
        return self.intrinsic("fabs")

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


class Code:
    """One function being written."""

    def __init__(self, vectors: Vectors, *parameters: np.dtype) -> None:
        self.vectors, self.masks = vectors, vectors.masks
        self.has_fma = vectors.size * vectors.registers > 256  # as all have, bar SSE2
        self.parameters = [Val(self, f"%a{i}", dtype) for i, dtype in enumerate(parameters)]
        self.lines = ["entry:"]
        self.block = "entry"
        self.needs: set[Function] = set()

    def finish(self, result: Any = 0, kind: str = "kernel") -> Function:
        self.leave(result)
        body = f"({', '.join(map(str, self.parameters))}) #0 {{\n" + "\n".join(self.lines) + "\n}"
        self.lines.clear()  # its values point back at it, so it may not be freed for a while
        name = f"{kind}_{hashlib.sha1(body.encode()).hexdigest()[:20]}"
        return Function(name, f"define i64 @{name}{body}", frozenset(self.needs))

    def leave(self, result: Any) -> None:
        """Return from the function."""
        self.lines.append(f"  ret {self.integer(result)}")
        self.start(f"b{len(self.lines)}")
        self.lines.append("  unreachable")

    def leave_if(self, condition: Val, result: Any, rarely: bool = False) -> None:
        with self.when(condition, rarely=rarely):
            self.leave(result)

    def start(self, block: str) -> None:
        self.lines.append(f"{block}:")
        self.block = block

    def emit(self, text: str, dtype: np.dtype, lanes: int = 1) -> Val:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"  {name} = {text}")
        return Val(self, name, dtype, lanes)

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Val:
        if dtype.kind == "f":  # LLVM spells both kinds of float as the bits of a double
            text = "0x" + struct.pack(">d", dtype.type(number)).hex()
        elif dtype is POINTER:
            text = "null"
        else:
            text = str(int(number) & 1 if dtype == BOOL else int(number))
        return Val(self, text if lanes == 1 else f"splat ({type_name(dtype)} {text})", dtype, lanes)

    def integer(self, number: Any) -> Val:
        return number if type(number) is Val else self.constant(number, INT64)

    def int32(self, number: int) -> Val:
        return self.constant(number, INT32)

    def vector(self, scalars: Sequence[Val], lanes: int) -> Val:
        """A vector that starts with these scalars. The other lanes are zero."""
        if lanes == 1:
            return scalars[0]
        result = Val(self, "zeroinitializer", scalars[0].dtype, lanes)
        for lane, scalar in enumerate(scalars):
            result = self.emit(f"insertelement {result}, {scalar}, i32 {lane}", result.dtype, lanes)
        return result

    def call(self, callee: Any, args: Sequence[Any], dtype: Any = INT64, lanes: int = 1) -> Val:
        """Call a Function, a pointer, or an outside function by name. A dtype of None is void."""
        args = [self.integer(arg) for arg in args]
        returns = "void" if dtype is None else type_name(dtype, lanes)
        if isinstance(callee, str):
            types = ", ".join(arg.type for arg in args)
            callee = Function(callee, f"declare {returns} @{callee}({types})")
        if isinstance(callee, Function):
            self.needs.add(callee)
        target = callee.name if type(callee) is Val else f"@{callee.name}"
        text = f"call {returns} {target}({', '.join(map(str, args))})"
        if dtype is None:
            self.lines.append(f"  {text}")
            return self.integer(0)
        return self.emit(text, dtype, lanes)

    def range(
        self, start: Any, stop: Any, carried: list[Val] | None = None, goes_on: Any = None
    ) -> Iterator[Any]:
        """Write a loop: `for i in code.range(0, n)`. Its body may replace the items of `carried`.

        Bounds that are not Python integers must allow at least one pass. After each pass,
        `goes_on()` may give a boolean that ends the loop early.
        """
        if type(start) is int and type(stop) is int and stop - start <= 1:
            yield from range(start, stop)
            return
        carried = [] if carried is None else carried
        initial = [self.integer(start), *carried]
        before, head = self.block, f"loop{len(self.lines)}"
        self.lines.append(f"  br label %{head}")
        self.start(head)
        first_phi = len(self.lines)
        index, *carried[:] = phis = [self.emit("phi", x.dtype, x.lanes) for x in initial]
        yield index
        following = index + 1
        again = following < stop if goes_on is None else (following < stop) & goes_on()
        for line, (phi, old, new) in enumerate(zip(phis, initial, [following, *carried])):
            sources = f"[{old.name}, %{before}], [{new.name}, %{self.block}]"
            self.lines[first_phi + line] += f" {phi.type} {sources}"
        self.lines.append(f"  br {again}, label %{head}, label %{head}.end")
        self.start(f"{head}.end")

    def between(self, start: Any, stop: Any, carried: list[Val] | None = None) -> Iterator[Any]:
        """Like `range`, for a loop that may have no pass."""
        start = self.integer(start)
        with self.when(start < stop, carried):
            yield from self.range(start, stop, carried)

    @contextmanager
    def when(
        self, condition: Any, carried: list[Val] | None = None, rarely: bool = False
    ) -> Iterator[None]:
        """Write a block that runs only if the condition holds. It too may replace `carried`."""
        if condition is True:
            yield
            return
        before, initial, label = self.block, list(carried or ()), f"if{len(self.lines)}"
        odds = ', !prof !{!"branch_weights", i32 1, i32 100000}' * rarely
        self.lines.append(f"  br {condition}, label %{label}, label %{label}.end{odds}")
        self.start(label)
        yield
        if self.lines[-1] == "  unreachable":
            self.lines.pop()
        inside = self.block
        self.lines.append(f"  br label %{label}.end")
        self.start(f"{label}.end")
        for i, (old, new) in enumerate(zip(initial, carried or ())):
            text = f"phi {old.type} [{old.name}, %{before}], [{new.name}, %{inside}]"
            carried[i] = self.emit(text, old.dtype, old.lanes)  # type: ignore[index]

    def share(self, count: Any, part: Any, parts: int) -> tuple[Any, Any]:
        """The range of `count` jobs that falls to one part. It may be empty."""
        return (0, count) if parts == 1 else (part * count / parts, (part + 1) * count / parts)

    def scratch(self, size: int) -> Val:
        """Bytes on the stack, aligned for any vector."""
        name = f"%s{len(self.lines)}"
        self.lines[0] += f"\n  {name} = alloca [{size} x i8], align 64"
        self.lines.append("")
        return Val(self, name, POINTER)

    def at(self, pointer: Val, dtype: np.dtype, index: Any, stride: int = 1) -> Val:
        """The address of entry `index * stride`."""
        if not stride or (type(index) is int and not index):
            return pointer
        offset = self.integer(index * (stride * dtype.itemsize))
        return self.emit(f"getelementptr i8, {pointer}, {offset}", POINTER)

    def field(self, pointer: Val, index: Any, dtype: np.dtype = POINTER) -> Val:
        """Load from a table of 8-byte fields."""
        return self.load(self.at(pointer, INT64, index), dtype)

    def load(self, pointer: Val, dtype: np.dtype, count: int = 1, stride: int = 1) -> Val:
        """`count` entries, `stride` apart, as a vector. No memory outside them is touched."""
        lanes = lanes_for(count)
        if dtype == BOOL:
            return self.load(pointer, BYTE, count, stride) != 0
        if count == 1 or stride == 0:
            return self.emit(f"load {type_name(dtype)}, {pointer}, align 1", dtype).splat(lanes)
        if stride == 1:
            return self._load_run(pointer, dtype, count)
        if abs(stride) > 4:
            scalars = [self.load(self.at(pointer, dtype, i, stride), dtype) for i in range(count)]
            return self.vector(scalars, lanes)
        lowest = min(0, (count - 1) * stride)
        run = self._load_run(self.at(pointer, dtype, lowest), dtype, (count - 1) * abs(stride) + 1)
        return run.shuffle([min(i, count - 1) * stride - lowest for i in range(lanes)])

    def _load_run(self, pointer: Val, dtype: np.dtype, count: int) -> Val:
        zeros = Val(self, "zeroinitializer", dtype, lanes_for(count))
        if count < zeros.lanes and self.masks:
            args = [pointer, self.int32(1), self.mask(range(count), zeros.lanes), zeros]
            return self.call(f"llvm.masked.load.{zeros.suffix}.p0", args, dtype, zeros.lanes)
        run = self.emit(f"load {type_name(dtype, count)}, {pointer}, align 1", dtype, count)
        return run if count == zeros.lanes else run.widened(zeros.lanes)

    def prefetch(self, pointer: Val, size: int, ahead: int = 2048) -> None:
        """Start fetching this many bytes from a little way ahead. It cannot fault."""
        for line in range(0, size, 64):
            start = self.at(pointer, BYTE, ahead + line)
            self.call("llvm.prefetch.p0", [start, *map(self.int32, (0, 3, 1))], None)

    def store(self, value: Val, pointer: Val, count: int = 1, stride: int = 1) -> None:
        """Store the first `count` lanes, `stride` apart."""
        value = value.convert("zext", BYTE) if value.dtype == BOOL else value
        value = value.lane(0) if count == 1 else value
        if count == value.lanes and (stride == 1 or count == 1):
            self.lines.append(f"  store {value}, {pointer}, align 1")
        elif self.masks and 1 <= stride <= 4:
            lanes = lanes_for((count - 1) * stride + 1)
            spread = value.shuffle([min(i // stride, count - 1) for i in range(lanes)])
            mask = self.mask(range(0, count * stride, stride), lanes)
            args = [spread, pointer, self.int32(1), mask]
            self.call(f"llvm.masked.store.{spread.suffix}.p0", args, None)
        elif stride == 1:
            self.lines.append(f"  store {value.shuffle(range(count))}, {pointer}, align 1")
        else:
            for lane in range(count):
                self.store(value.lane(lane), self.at(pointer, value.dtype, lane, stride))

    def copy(self, source: Val, target: Val, size: Any) -> None:
        """Copy this many bytes."""
        self.call("llvm.memcpy.p0.p0.i64", [target, source, size, self.constant(0, BOOL)], None)

    def clear(self, target: Val, size: Any) -> None:
        zero, volatile = self.constant(0, BYTE), self.constant(0, BOOL)
        self.call("llvm.memset.p0.i64", [target, zero, size, volatile], None)

    def mask(self, chosen: Sequence[int], lanes: int) -> Val:
        bits = ", ".join(f"i1 {int(lane in chosen)}" for lane in range(lanes))
        return Val(self, f"<{bits}>", BOOL, lanes)


class KernelCode(Code):
    """A kernel being written: a function of a table and a part's number, which gives 0 to go on."""

    def __init__(self, vectors: Vectors) -> None:
        super().__init__(vectors, POINTER, INT64)
        self.table, self.part = self.parameters
        self.slots: list[Any] = []  # the table: sizes, nodes' addresses, and other objects
        self.borders: dict[Expr, tuple[int, ...] | None] = {}  # see `keeps_to`

    def keeps_to(self, base: Expr, where: Window, shape: Shape, rows: Sequence[int]) -> None:
        """Note that each part after the first starts at one of these rows of a window.

        If no two rows mingle, that gives the bytes at which the parts' shares of the memory meet.
        """
        (pitch, *strides), last = where
        last += sum((length - 1) * stride for length, stride in zip(shape[1:], strides))
        borders = tuple(row * pitch * base.dtype.itemsize for row in rows)
        is_apart = min(strides, default=0) >= 0 and last < pitch
        agrees = self.borders.get(base, borders) == borders
        self.borders[base] = borders if is_apart and agrees else None

    def width_for(self, nodes: Iterable[Expr]) -> int:
        """How many of the widest floats among these nodes fill a vector."""
        sizes = (node.dtype.itemsize for node in nodes if node.dtype.kind == "f")
        return self.vectors.size // max(sizes, default=8)

    def slot(self, thing: Any) -> Val:
        """Add something to the table, and load its address, or itself if it is an integer.

        A size that is kept there is not in the text, so kernels for other sizes can be equal.
        """
        place = self.emit(f"getelementptr i64, {self.table}, i64 {len(self.slots)}", POINTER)
        self.slots.append(thing)
        return self.load(place, INT64 if type(thing) is int else POINTER)


class SteeringCode(KernelCode):
    """A kernel that leaves its inner loops to helpers, with those and its sizes in its table."""

    def constant(self, number: Any, dtype: np.dtype, lanes: int = 1) -> Val:
        is_size = dtype == INT64 and lanes == 1 and number not in (0, 1)
        return self.slot(int(number)) if is_size else super().constant(number, dtype, lanes)

    def call(self, callee: Any, args: Sequence[Any], dtype: Any = INT64, lanes: int = 1) -> Val:
        callee = self.slot(callee) if isinstance(callee, Function) else callee
        return super().call(callee, args, dtype, lanes)
