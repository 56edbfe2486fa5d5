"""Groups nodes into kernels, so that results pass from op to op in registers and not in memory.

It works from the last node to the first. A node joins the first kernel that uses it, if that
kernel loops over the same shape and reads the node entry by entry. If not, it starts a new one.
"""

import math
from dataclasses import dataclass, field

from ..ir import Expr, Gather, Map, Placeholder, Put, Reduce, ScanResult, Shape, squeezed

MAX_FUSED = 64  # beyond this, registers run out and compiling slows
MIN_REPEATED_BYTES = 2**16  # a smaller array is stored and loaded within the nearest cache
LIGHT = {"add", "subtract", "multiply", "negative", "square", "maximum", "minimum", "not_equal"}


@dataclass(eq=False)
class Kernel:
    kind: str  # "loops", "scalars", or "alone" for an op that has a writer of its own
    domain: Shape  # what it loops over, without the axes of length 1
    nodes: list[Expr] = field(default_factory=list)
    stored: set[Expr] = field(default_factory=set)  # the nodes that it leaves in memory
    reduced: Shape | None = None  # the axes of the domain that its reductions run over
    parts: int = 1  # how many pieces threads may split it into
    by_rows: bool = False  # they must be runs of its first axis

    def reads(self) -> list[Expr]:
        """The arguments that come from memory."""
        own = set(self.nodes)
        return [arg for node in self.nodes for arg in node.args if arg.base not in own]

    def may_split(self) -> bool:
        nodes = self.nodes[:1] if self.kind == "alone" else self.nodes
        return self.kind != "scalars" and bool(self.domain) and all(node.splits for node in nodes)

    def cycles(self) -> float:
        """A rough guess at its time on one core, which handles 64 bytes or 16 entries at once."""
        if self.kind == "alone":
            node, each = self.nodes[0], self.nodes[0].cost
        else:
            node, each = self.nodes[-1], sum(node.cost for node in self.nodes)
            each += len(set(self.reads())) + 2 * len(self.stored)
        return max(1, math.prod(self.domain) * max(node.dtype.itemsize, 4) / 64) * each


def fuse(nodes: list[Expr], outputs: list[Expr]) -> list[Kernel]:
    kernels: list[Kernel] = []  # last to run first, so that a higher position runs earlier
    users: dict[Expr, set[int]] = {}
    from_memory = dict.fromkeys(outputs, -1)  # the earliest kernel that must load the node
    newest: dict[tuple[str, Shape], int] = {}
    results: dict[Expr, list[ScanResult]] = {}  # of each scan, whose kernel writes them
    overwritten: dict[Expr, int] = {}  # by the Put in that kernel, which must follow its readers

    for node in reversed(nodes):
        if isinstance(node, ScanResult):
            results.setdefault(node.args[0], []).append(node)
        if node.kernel == "none" or isinstance(node, ScanResult):
            continue
        domain, reduced = squeezed(node.domain), _reduced_axes(node)
        kind = "scalars" if isinstance(node, Map) and not domain else node.kernel
        using = users.pop(node, set())
        position = max(using, default=-1)
        is_summary = position >= 0 and node.size < math.prod(kernels[position].domain)
        is_adjacent = not using and newest.get((kind, domain)) == len(kernels) - 1  # as carries are
        if kind == "scalars" or reduced or ((is_summary or is_adjacent) and isinstance(node, Map)):
            position = max(position, newest.get((kind, domain), -1))  # it may join strangers
        late = max((overwritten.get(arg.base, -1) for arg in node.args), default=-1)
        is_loaded = position <= from_memory.get(node, -1)
        if is_loaded or position <= late or not _fits(kernels[position], kind, domain, reduced):
            position = newest[kind, domain] = len(kernels)
            own = sorted(results.get(node, []), key=lambda result: -result.index)
            kernels.append(Kernel(kind, domain, [*own], {*own}))
        kernel = kernels[position]
        kernel.reduced = reduced or kernel.reduced
        all_fit = (i > late and _fits(kernels[i], kind, domain, None) for i in using)
        is_repeated = _is_light(node) and node not in from_memory and position in using
        is_repeated = is_repeated and all(all_fit)
        is_shared = using != {position} and not is_repeated
        if node in from_memory or is_shared or isinstance(node, Put):
            kernel.stored.add(node)
        if isinstance(node, Put) and isinstance(node.args[0], (Put, Placeholder)):
            overwritten[node.args[0]] = position
        for each in using if is_repeated else [position]:
            kernels[each].nodes.append(node)
            for place, arg in enumerate(node.args):
                users.setdefault(arg.base, set()).add(each)
                if not _in_registers(node, place, arg):
                    from_memory[arg.base] = max(each, from_memory.get(arg.base, -1))

    for kernel in kernels:
        kernel.nodes.reverse()
    return kernels[::-1]


def _is_light(node: Expr) -> bool:
    """Whether to compute it again in each kernel that uses it, as that is quicker than a store."""
    is_large = node.name in LIGHT and node.nbytes >= MIN_REPEATED_BYTES
    return is_large and sum(arg.base.nbytes for arg in set(node.args)) < 1.25 * node.nbytes


def _reduced_axes(node: Expr) -> Shape | None:
    if not isinstance(node, Reduce):
        return None
    return tuple(len(squeezed(node.domain[:axis])) for axis in node.axes)


def _fits(kernel: Kernel, kind: str, domain: Shape, reduced: Shape | None) -> bool:
    if kind == "alone" or (kernel.kind, kernel.domain) != (kind, domain):
        return False
    same_axes = not reduced or kernel.reduced in (None, reduced)
    return same_axes and (kind == "scalars" or len(kernel.nodes) < MAX_FUSED)


def _in_registers(user: Expr, place: int, arg: Expr) -> bool:
    """Whether `user` could take this argument straight from the op that makes it."""
    base = arg.base
    if isinstance(user, Put) and place != 1:
        return place == 0 and isinstance(base, Put) and user.mode == "fill"
    if user.kernel == "alone" or isinstance(user, Gather) or isinstance(base, (Reduce, Put)):
        return False
    return arg is base or (arg.is_in_order and squeezed(arg.shape) == squeezed(base.shape))
