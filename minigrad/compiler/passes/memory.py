"""Gives every stored node a home: an array of the caller's, or an offset in one arena."""

import math
from collections import defaultdict
from dataclasses import dataclass

from ..body import may_fail
from ..ir import Expr, dense_strides, squeezed
from .fusion import Kernel

ALIGNMENT = 64


@dataclass
class Layout:
    kernels: list[Kernel]
    homes: dict[Expr, Expr | int]  # the input whose memory it uses, or an offset in bytes
    arena_size: int


def plan(kernels: list[Kernel], targets: dict[Expr, Expr], cells: list[Expr]) -> Layout:
    """`targets` says which input each output ends up in. `cells` are the inputs kept in the arena.

    An output is written straight to its target, unless the old contents are still needed or the
    program may yet fail. Then it waits in the arena, and is copied at the end.
    """
    root: dict[Expr, Expr] = {}  # a `place` lives where its base does
    first_write: dict[Expr, int] = {}
    last_use: dict[Expr, int] = {}
    for turn, kernel in enumerate(kernels):
        for node in kernel.nodes:
            if node.op == "place":
                root[node] = root.get(node.args[0], node.args[0])
            if node in kernel.stored:
                first_write.setdefault(root.get(node, node), turn)
                last_use[root.get(node, node)] = turn
        for arg in kernel.reads():
            last_use[root.get(arg.base, arg.base)] = turn
    last_risk = max((i for i, k in enumerate(kernels) if may_fail(k.nodes[0])), default=-1)

    homes: dict[Expr, Expr | int] = {}
    late: list[Kernel] = []
    overwrites = [_safe_to_overwrite(kernel) for kernel in kernels]
    for output, target in targets.items():
        buffer = root.get(output, output)
        if buffer is target:  # a carry that is changed where it is
            continue
        turn, read = first_write[buffer], last_use.get(target, -1)
        in_place = read == turn and target in overwrites[turn] and buffer.op != "reduce"
        unread = read < turn or in_place
        if target.op == "empty" or (turn > last_risk and unread):
            homes[buffer] = target
        else:
            copy = Expr("copy", (output,), output.shape, output.dtype)
            late.append(Kernel("loops", squeezed(output.shape), [copy], {copy}))
            homes[copy], last_use[buffer] = target, len(kernels)

    arena = _Arena()
    for node in [*cells, *(node for node in last_use if node.op == "constant")]:
        homes[node] = arena.take(node)
    starts, ends = defaultdict(list), defaultdict(list)
    for node, turn in first_write.items():
        if node not in homes and node.op != "input":
            starts[turn].append(node)
            ends[last_use[node]].append(node)
    for turn in range(len(kernels)):
        # Writing over an argument that dies here saves fetching a new block into the cache. Short
        # rows would lose more, since each one's load would wait for the store to the last.
        domain = kernels[turn].domain
        has_long_rows = math.prod(domain) >= 8192 and domain[-1] >= 16
        dying = [node for node in ends[turn] if node in overwrites[turn]] if has_long_rows else []
        for node in starts[turn]:
            alike = (old for old in dying if (old.size, old.dtype) == (node.size, node.dtype))
            heir = next(alike, None)
            if heir is None or node.op in ("reduce", "empty"):
                homes[node] = arena.take(node)
            else:
                homes[node] = homes[heir]
                dying.remove(heir)
                ends[turn].remove(heir)
        for node in ends[turn]:
            arena.give_back(homes[node])
    homes.update({node: homes.get(buffer, buffer) for node, buffer in root.items()})
    return Layout(kernels + late, homes, arena.size)


def _safe_to_overwrite(kernel: Kernel) -> set[Expr]:
    """The buffers of which a kernel reads each entry only just before it writes that entry."""
    if kernel.kind == "scalars":
        return {arg.base for arg in kernel.reads()}  # it stores nothing until the end
    if kernel.kind != "loops" or any(node.op in ("place", "gather") for node in kernel.nodes):
        return set()
    reads = kernel.reads()
    shuffled = {arg.base for arg in reads if arg.window != (dense_strides(arg.shape), 0)}
    return {arg.base for arg in reads} - shuffled


class _Arena:
    """Hands out blocks, most recently freed first, since those are still in the cache.

    A block is reused only at about its own size, so that threads split it as they did before and
    its lines stay with one core.
    """

    def __init__(self) -> None:
        self.size = 0
        self.free: dict[int, list[int]] = defaultdict(list)
        self.lengths: dict[object, int] = {}

    def take(self, node: Expr) -> int:
        length = node.size * node.dtype.itemsize
        unit = max(ALIGNMENT, 2 ** length.bit_length() // 32)  # near sizes round to the same one
        length = 8 if length <= 8 else length + -length % unit
        if self.free[length]:
            return self.free[length].pop()
        offset = self.size + -self.size % min(length, ALIGNMENT)
        self.size, self.lengths[offset] = offset + length, length
        return offset

    def give_back(self, offset: object) -> None:
        self.free[self.lengths[offset]].append(offset)  # type: ignore[arg-type]
