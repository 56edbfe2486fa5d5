"""Gives every stored node a home: an array of the caller's, or an offset in one arena."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass

from ..ir import Constant, Empty, Expr, Gather, Placeholder, Put, Reduce, Scan, copy_of, squeezed
from .fusion import Kernel

ALIGNMENT = 64


@dataclass
class Layout:
    kernels: list[Kernel]
    homes: dict[Expr, Expr | int]  # the input whose memory it uses, or an offset in bytes
    arena_size: int
    setup: list[Kernel]  # these run first, but only if what they read has changed

    def all_kernels(self) -> list[Kernel]:
        """Its kernels, and those inside its loops."""
        scans = [x for kernel in self.kernels for x in kernel.nodes if isinstance(x, Scan)]
        inner = [kernel for x in scans if x.layout for kernel in x.layout.all_kernels()]
        return self.setup + self.kernels + inner

    def home(self, node: Expr) -> Expr | int:
        """The memory outside the arena that holds a node, or else its offset in the arena."""
        home = self.homes.get(node, node)
        return home if home is node or isinstance(home, int) else self.home(home)


def own_bases(nodes: list[Expr], targets: dict[Expr, Expr], is_body: bool) -> list[Expr]:
    """The same nodes, with a copy under each Put that may not overwrite its first argument."""
    nodes = _reads_first(nodes) if is_body else nodes
    uses = Counter([*(arg for node in nodes for arg in node.args), *targets])
    reads = [(arg.base, x) for x in nodes if x.base is x for arg in x.args]
    last_reader = dict([*reads, *((node, None) for node in targets)])

    def is_last(put: Expr) -> bool:
        """An array that is filled bit by bit may be read between the writes."""
        base, *rest = put.args
        return last_reader.get(base) is put and all(arg.base is not base for arg in rest)

    carries = set()  # those that a chain of Puts may change where they are
    for node, carry in targets.items() if is_body else ():
        while isinstance(node, Put) and is_last(node):
            node = node.args[0]
        carries.update({node} & {carry})
    result: list[Expr] = []
    for node in nodes:
        if isinstance(node, Put):
            base, *rest = node.args
            is_spent = (type(base) is Put or base in carries) and is_last(node)
            if not is_spent and (base.kernel == "none" or uses[base] > 1):
                own = Empty((), base.shape, base.dtype) if type(base) is Empty else copy_of(base)
                result.append(own)
                node.args = (own, *rest)
        result.append(node)
    return result


def _reads_first(nodes: list[Expr]) -> list[Expr]:
    """The same nodes, with each small write after the reads of its array that need not wait."""
    writes: dict[Expr, int] = {}  # how many must come before a node
    at_risk = 0  # those that may fail keep their order
    for node in nodes:
        count = max([writes.get(arg, 0) for arg in node.args], default=0)
        if node.may_fail:
            count = at_risk = max(count, at_risk)
        writes[node] = count + (isinstance(node, Put) and node.is_small)
    return sorted(nodes, key=writes.__getitem__)


def plan(
    kernels: list[Kernel], targets: dict[Expr, Expr], cells: list[Expr], setup: list[Kernel]
) -> Layout:
    """`targets` says which input each output ends up in. `cells` are the inputs kept in the arena.

    An output is written straight to its target, unless the old contents are still needed or the
    program may yet fail. Then it waits in the arena, for its last reader or the end to copy it.
    """
    kernels = [kernel for kernel in kernels if kernel not in setup]
    root: dict[Expr, Expr] = {}  # a Put lives where its first argument does
    first_write: dict[Expr, int] = {}
    last_use: dict[Expr, int] = {}
    for turn, kernel in enumerate(kernels):
        for node in kernel.nodes:
            if isinstance(node, Put):
                root[node] = root.get(node.args[0], node.args[0])
            if node in kernel.stored:
                first_write.setdefault(root.get(node, node), turn)
                last_use[root.get(node, node)] = turn
        for arg in kernel.reads():
            if isinstance(arg, Empty):  # a kernel's working space
                first_write.setdefault(arg, turn)
            last_use[root.get(arg.base, arg.base)] = turn
    last_risk = max((i for i, k in enumerate(kernels) if k.nodes[0].may_fail), default=-1)

    homes: dict[Expr, Expr | int] = {}
    late: list[Kernel] = []
    overwrites = [_safe_to_overwrite(kernel) for kernel in kernels]
    for output, target in targets.items():
        buffer = root.get(output, output)
        if buffer is target:  # a carry that is changed where it is
            continue
        turn, read = first_write[buffer], last_use.get(target, -1)
        in_place = read == turn and target in overwrites[turn] and type(buffer) is not Reduce
        unread = read < turn or in_place
        if isinstance(target, Empty) or (turn > last_risk and unread):
            homes[buffer] = target
            continue
        homes[copy := copy_of(output)] = target
        last, domain = kernels[last_use[buffer]], squeezed(output.shape)
        passes_by = last.domain == domain and output in overwrites[last_use[buffer]]
        if passes_by and last_use[buffer] > max(last_risk, read):
            last.nodes.append(copy)  # as an optimizer's step does, of a gradient
            last.stored.add(copy)
        else:
            late.append(Kernel("loops", domain, [copy], {copy}))
            last_use[buffer] = len(kernels)

    arena = _Arena()
    constants = [node for node in last_use if isinstance(node, Constant)]
    for node in [*cells, *constants, *(kernel.nodes[0] for kernel in setup)]:
        homes[node] = arena.take(node)
    starts, ends = defaultdict(list), defaultdict(list)
    for node, turn in first_write.items():
        if node not in homes and not isinstance(node, Placeholder):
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
            if heir is None or isinstance(node, (Reduce, Empty)):
                homes[node] = arena.take(node)
            else:
                homes[node] = homes[heir]
                dying.remove(heir)
                ends[turn].remove(heir)
        for node in ends[turn]:
            arena.give_back(homes[node])
    homes.update({node: homes.get(buffer, buffer) for node, buffer in root.items()})
    return Layout(kernels + late, homes, arena.size, setup)


def _safe_to_overwrite(kernel: Kernel) -> set[Expr]:
    """The buffers of which a kernel reads each entry only just before it writes that entry."""
    if kernel.kind == "scalars":
        return {arg.base for arg in kernel.reads()}  # it stores nothing until the end
    if kernel.kind != "loops" or any(isinstance(node, (Put, Gather)) for node in kernel.nodes):
        return set()
    reads = kernel.reads()
    shuffled = {arg.base for arg in reads if not arg.is_in_order}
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
        length = node.nbytes
        unit = max(ALIGNMENT, 2 ** length.bit_length() // 32)  # near sizes round to the same one
        length = 8 if length <= 8 else length + -length % unit
        if self.free[length]:
            return self.free[length].pop()
        offset = self.size + -self.size % min(length, ALIGNMENT)
        self.size, self.lengths[offset] = offset + length, length
        return offset

    def give_back(self, offset: object) -> None:
        self.free[self.lengths[offset]].append(offset)  # type: ignore[arg-type]
