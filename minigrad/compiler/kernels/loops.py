"""The general kernel: nested loops that load, compute, reduce and store, a vector at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..ir import INT64, Expr, Gather, Put, Reduce, Shape, Window, dense_window
from ..passes.fusion import Kernel
from . import maths
from .code import Function, KernelCode, Val, lanes_for

CACHED_BYTES = 2**21  # a larger array comes from beyond the core's own caches
RUN = 32  # a sum adds this many vectors plainly, then banks them with their rounding error
MAX_WRITTEN = 512

# An unrolled loop repeats its kernels, and so does a model that is fitted again.
_written: dict[Any, Function] = {}


@dataclass(eq=False)
class _Stream:
    """A walk through memory: how far each loop moves the pointer."""

    slot: int
    dtype: np.dtype
    strides: list[int]


Pointers = dict[_Stream, Val]


def write_loops(code: KernelCode, kernel: Kernel) -> Function:
    loops = _Loops(code, kernel)
    if (function := _written.get(key := loops.signature())) is None:
        function = _written[key] = loops.write()
        if len(_written) > MAX_WRITTEN:
            _written.clear()
    return function


def literal(node: Expr) -> Any:
    """A constant worth writing into the code. Others are loaded, so that more kernels are equal."""
    number = node.number
    return number if type(number) is not float or number in (0, 1, -1, 2, -math.inf) else None


def _is_far(node: Expr) -> bool:
    return node.base.nbytes > CACHED_BYTES


class _Loops:
    def __init__(self, code: KernelCode, kernel: Kernel) -> None:
        self.code, self.kernel = code, kernel
        self.loads: dict[Expr, _Stream] = {}  # by the argument that is read
        self.stores: dict[Expr, _Stream] = {}
        self.gathers: dict[Expr, _Stream] = {}
        self.streams: list[_Stream] = []
        self.uniform: dict[Expr, Val] = {}  # arguments that are one number, loaded once
        self.reductions = [node for node in kernel.nodes if isinstance(node, Reduce)]
        self.puts = [node for node in kernel.nodes if isinstance(node, Put)]
        self._find_streams()
        self._merge_loops()
        self.width = code.width_for(x for node in kernel.nodes for x in (node, *node.args))
        self._order_loops()
        self._share_out()
        # The first length is read from the table, so that other batches have the same kernel.
        code.slots += self.lengths[0], self.lengths[0] // self.unit
        # A masked store holds up any load that its whole vector overlaps, such as the next row's.
        code.masks &= not any(node.mode == "add" for node in self.puts)

    def _share_out(self) -> None:
        """Cut the first loop between rows if they are many, as a product does, or else evenly."""
        code, length = self.code, self.lengths[0]
        parts, domain = self.kernel.parts, self.kernel.domain
        self.unit = 1
        if self.kernel.by_rows:
            self.unit = length // domain[0]
        elif len(self.lengths) == 1 and length > 2048 * parts:
            self.unit = domain[-1] if length >= 16 * parts * domain[-1] else self.width
        rows = [length // self.unit * part // parts * self.unit for part in range(1, parts)]
        self.shares = {end - start for start, end in zip([0, *rows], [*rows, length])}
        for stream in self.streams if rows else ():
            base, offset = code.slots[stream.slot]
            code.keeps_to(base, Window(tuple(stream.strides), offset), tuple(self.lengths), rows)
        code.borders |= {node.args[0].base: None for node in self.gathers}

    def _stream(self, node: Expr, window: Window, shape: Shape) -> _Stream:
        strides = [stride for stride, length in zip(window.strides, shape) if length != 1]
        self.streams.append(_Stream(len(self.code.slots), node.dtype, strides))
        self.code.slots.append((node.base, window.offset))
        return self.streams[-1]

    def _find_streams(self) -> None:
        own = set(self.kernel.nodes)
        for node in self.kernel.nodes:
            for arg in node.args[1:] if isinstance(node, (Put, Gather)) else node.args:
                if arg.base not in own and arg not in self.loads:
                    if literal(arg) is None or arg.dtype == INT64:
                        self.loads[arg] = self._stream(arg, arg.window, arg.shape)
            if isinstance(node, Gather):
                self.gathers[node] = self._stream(node.args[0], node.where, node.shape)
            if isinstance(node, Put):
                self.stores[node] = self._stream(node, node.where, node.domain)
            elif isinstance(node, Reduce):
                kept = tuple(1 if axis in node.axes else n for axis, n in enumerate(node.domain))
                self.stores[node] = self._stream(node, dense_window(kept), node.domain)
            elif node in self.kernel.stored:
                self.stores[node] = self._stream(node, node.window, node.shape)

    def _merge_loops(self) -> None:
        """Two loops are one if every stream steps evenly across both."""
        self.lengths = list(self.kernel.domain)
        self.reduced = [axis in (self.kernel.reduced or ()) for axis in range(len(self.lengths))]
        for axis in reversed(range(len(self.lengths) - 1)):
            inner = self.lengths[axis + 1]
            even = all(s.strides[axis] == s.strides[axis + 1] * inner for s in self.streams)
            if even and self.reduced[axis] == self.reduced[axis + 1]:
                self.lengths[axis : axis + 2] = [self.lengths[axis] * inner]
                del self.reduced[axis]
                for stream in self.streams:
                    del stream.strides[axis]
        if not self.lengths:
            self.lengths, self.reduced = [1], [False]
            for stream in self.streams:
                stream.strides = [0]

    def _order_loops(self) -> None:
        """Reductions go innermost. Vectors run along the last axis, unless it is very short."""
        axes = range(len(self.lengths))
        self.along = axes[-1]
        ordered = any(node.offsets for node in self.puts)
        if len(axes) > 1 and self.lengths[-1] * 4 <= self.width <= self.lengths[-2] and not ordered:
            if all(abs(stream.strides[-2]) <= 4 for stream in self.streams):
                self.along = axes[-2]
        goes_down_columns = any(self.reduced) and not self.reduced[self.along]
        nodes, is_large = self.kernel.nodes, math.prod(self.lengths) >= 2**14
        is_long = is_large and sum(node.cost for node in nodes) >= 14  # worth the time to compile
        is_a_series = any(node.name in ("exp", "tanh", "erf") for node in nodes)
        if goes_down_columns and is_large:  # take several lines of each row
            self.width *= min(4, lanes_for(math.ceil(self.lengths[self.along] / self.width)))
        elif is_long or (is_a_series and not any(self.reduced)):
            # Each step of a series waits for the last, so interleave a few vectors.
            fits = self.lengths[self.along] >= 4 * self.width and len(nodes) <= 20
            self.width *= 4 if fits else 1
        elif self.reduced[self.along] and len(self.kernel.nodes) <= 3:
            # So does each term of a dot product, which has little else to do meanwhile.
            self.width *= 4 if self.lengths[self.along] >= 16 * self.width else 1
        self.outer = [axis for axis in axes if not self.reduced[axis]]
        self.inner = [axis for axis in axes if self.reduced[axis]]

    def signature(self) -> Any:
        """All that `write` depends on."""
        places = {node: i for i, node in enumerate(self.kernel.nodes)}

        def source(arg: Expr) -> Any:
            if arg.base in places:
                return places[arg.base]
            slot = self.loads[arg].slot if arg in self.loads else None
            return slot, arg.dtype, repr(literal(arg)), _is_far(arg)

        def work(node: Expr) -> Any:
            how = (node.how, node.size) if isinstance(node, Reduce) else getattr(node, "mode", "")
            return node.name, node.dtype, how, node in self.stores, *map(source, node.args)

        walks = [(stream.dtype, *stream.strides) for stream in self.streams]
        nest = *self.lengths, *self.reduced, self.along, self.width, self.kernel.parts, self.unit
        return self.code.vectors, nest, tuple(walks), *map(work, self.kernel.nodes)

    def write(self) -> Function:
        code = self.code
        pointers = {stream: code.field(code.table, stream.slot) for stream in self.streams}
        for arg, stream in self.loads.items():
            if not any(stream.strides):
                self.uniform[arg] = code.load(pointers[stream], arg.dtype)
        self._nest(self.outer, pointers, 1, [], self._reduce if self.inner else self._body)
        return code.finish(kind="loops")

    def _nest(
        self, axes: list[int], pointers: Pointers, count: int, carried: list[Val], core: Any
    ) -> None:
        """Write the loops over `axes` around `core`. `count` entries are handled at a time."""
        if not axes:
            core(pointers, count, carried)
            return
        for moved, lanes in self._steps(axes[0], pointers, count, carried, len(axes) == 1):
            self._nest(axes[1:], moved, lanes, carried, core)

    def _steps(
        self, axis: int, pointers: Pointers, count: int, carried: list[Val], innermost: bool
    ) -> Iterator[tuple[Pointers, int]]:
        """Write one loop, and then its tail if the vectors do not fill the axis."""
        code, step = self.code, self.width if axis == self.along else 1
        length: Any = self.lengths[axis]
        start, lengths = 0, {length}
        if axis == 0:
            length, units = (code.field(code.table, len(self.streams) + i, INT64) for i in (0, 1))
        if axis == 0 and (parts := self.kernel.parts) > 1:
            start, stop = (x * self.unit for x in code.share(units, code.part, parts))
            length, lengths = (code.part == parts - 1).choose(length, stop) - start, self.shares
        wholes = {n // step for n in lengths}
        whole = min(wholes) if axis or wholes in ({0}, {1}) else length / step

        def moved(index: Any) -> Pointers:
            entry = index * step if type(start) is int else start + index * step
            return {s: code.at(p, s.dtype, entry, s.strides[axis]) for s, p in pointers.items()}

        with code.when(0 not in wholes or len(wholes) == 1 or whole > 0, carried):
            banks = innermost and self.reduced[axis] and self.careful
            for index in self._banked(whole, carried) if banks else code.range(0, whole, carried):
                yield moved(index), step if axis == self.along else count
        for tail in sorted({n % step for n in lengths} - {0}):
            with code.when(len(lengths) == 1 or length % step == tail, carried):
                yield moved(whole), tail

    def _banked(self, stop: Any, carried: list[Val]) -> Iterator[Any]:
        code = self.code
        if type(stop) is int and stop <= RUN:
            yield from code.range(0, stop, carried)
            self._bank(carried)
            return
        for run in code.range(0, code.integer(stop + RUN - 1) / RUN, carried):
            yield from code.range(run * RUN, (run * RUN + RUN).intrinsic("smin", stop), carried)
            self._bank(carried)

    def _bank(self, carried: list[Val]) -> None:
        """Move each running sum into its total, keeping what rounding lost (Knuth's two-sum)."""
        for place, position in enumerate(self.careful):
            spare = len(self.reductions) + 2 * place
            run, (total, lost) = carried[position], carried[spare : spare + 2]
            new = total + run
            taken = new - total
            carried[spare : spare + 2] = new, lost + ((total - (new - taken)) + (run - taken))
            carried[position] = run.like(0)

    def _reduce(self, pointers: Pointers, count: int, _: list[Val]) -> None:
        code, across = self.code, self.reduced[self.along]
        lanes = lanes_for(min(self.width, self.lengths[self.along]) if across else count)
        terms = math.prod(self.lengths[axis] for axis in self.inner) // (lanes if across else 1)
        kinds = [(node.how, node.dtype.kind) for node in self.reductions]
        self.careful = [i for i, kind in enumerate(kinds) if kind == ("add", "f") and terms > RUN]
        carried = [code.constant(maths.neutral(x), x.dtype, lanes) for x in self.reductions]
        carried += [carried[position] for position in self.careful for _ in range(2)]
        self._nest(self.inner, pointers, count, carried, self._body)

        banked = iter(carried[len(self.reductions) :])
        for position, (node, result) in enumerate(zip(self.reductions, carried)):
            if position in self.careful:
                total, lost = next(banked), next(banked)
                result = total + (result + (lost == lost).choose(lost, 0))  # NaN after an infinity
            while across and result.lanes > 1:
                half = result.lanes // 2
                halves = result.shuffle(range(half)), result.shuffle(range(half, 2 * half))
                result = maths.apply(node.how, *halves)
            stream = self.stores[node]
            pointer = pointers[stream]
            if self.reduced[0] and self.kernel.parts > 1:
                pointer = code.at(pointer, node.dtype, code.part, node.size // self.kernel.parts)
            code.store(result, pointer, count, stream.strides[self.along])

    def _body(self, pointers: Pointers, count: int, carried: list[Val]) -> None:
        code, lanes = self.code, lanes_for(count)
        values: dict[Expr, Val] = {}

        def read(arg: Expr) -> Val:
            if arg.base in computed:
                return computed[arg.base]
            if arg not in values:
                if literal(arg) is not None:
                    values[arg] = code.constant(literal(arg), arg.dtype, lanes)
                elif arg in self.uniform:
                    values[arg] = self.uniform[arg].splat(lanes)
                else:
                    stream = self.loads[arg]
                    stride = stream.strides[self.along]
                    values[arg] = code.load(pointers[stream], arg.dtype, count, stride)
                    if stride == 1 and _is_far(arg):
                        code.prefetch(pointers[stream], count * arg.dtype.itemsize)
            return values[arg]

        computed: dict[Expr, Val] = {}
        for node in self.kernel.nodes:
            if isinstance(node, Gather):
                runs = self._runs(pointers, self.gathers[node], node.args[1], count)
                loaded = [code.load(pointer, node.dtype, n, stride) for pointer, n, stride in runs]
                computed[node] = loaded[0] if len(runs) == 1 else code.vector(loaded, lanes)
            elif isinstance(node, Reduce):
                position = self.reductions.index(node)
                term = read(node.args[0])
                carried[position] = self._combined(node, carried[position], term, count)
            elif isinstance(node, Put):
                read(node.args[1])
            else:
                computed[node] = maths.evaluate(node.name, node.dtype, *map(read, node.args))

        # Stores come last, so that a result may overwrite an argument.
        for node, stream in self.stores.items():
            if isinstance(node, Put):
                self._put(node, read(node.args[1]), pointers, count)
            elif not isinstance(node, Reduce):
                code.store(computed[node], pointers[stream], count, stream.strides[self.along])

    def _combined(self, node: Reduce, total: Val, term: Val, count: int) -> Val:
        if self.reduced[self.along] and count < total.lanes:
            live = self.code.mask(range(count), total.lanes)
            term = live.choose(term.widened(total.lanes), maths.neutral(node))
        return maths.apply(node.how, total, term)

    def _runs(
        self, pointers: Pointers, stream: _Stream, offsets: Expr | None, count: int
    ) -> list[tuple[Val, int, int]]:
        """Where a vector's entries lie: one evenly spaced run, or a run of one for each lane."""
        code, pointer, stride = self.code, pointers[stream], stream.strides[self.along]
        if offsets is None:
            return [(pointer, count, stride)]
        shifts = self.loads[offsets]
        step = shifts.strides[self.along]
        runs = []
        for lane in range(count if step else 1):
            shift = code.field(pointers[shifts], lane * step, INT64) + lane * stride
            runs.append((code.at(pointer, stream.dtype, shift), 1 if step else count, stride))
        return runs

    def _put(self, node: Put, piece: Val, pointers: Pointers, count: int) -> None:
        runs = self._runs(pointers, self.stores[node], node.offsets, count)
        if len(runs) < count and not runs[0][2]:  # every lane goes to the same entry
            runs = [(runs[0][0], 1, 0)] * count
        for lane, (pointer, length, stride) in enumerate(runs):
            value = piece if len(runs) == 1 else piece.lane(lane)
            if node.mode == "add":
                old = self.code.load(pointer, node.dtype, length, stride)
                value = maths.apply("add", old, value)
            self.code.store(value, pointer, length, stride)
