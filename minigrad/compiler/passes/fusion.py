"""Groups nodes into kernels, so that results pass from op to op in registers and not in memory.

It works from the last node to the first. A node joins the first kernel that uses it, if that
kernel loops over the same shape and reads the node entry by entry. If not, it starts a new one.
"""

from dataclasses import dataclass, field

from ..ir import Expr, Shape, dense_strides, squeezed

MAX_FUSED = 64  # beyond this, registers run out and compiling slows
NO_WORK = {"input", "constant", "empty", "view"}
ALONE = {"matmul", "transposed", "check", "call", "factor", "scan", "result"}


@dataclass(eq=False)
class Kernel:
    kind: str  # "loops", "scalars", or an op that runs alone
    domain: Shape  # what it loops over, without the axes of length 1
    nodes: list[Expr] = field(default_factory=list)
    stored: set[Expr] = field(default_factory=set)  # the nodes that it leaves in memory
    reduced: Shape | None = None  # the axes of the domain that its reductions run over
    parts: int = 1  # how many pieces threads may split it into

    def reads(self) -> list[Expr]:
        """The arguments that come from memory."""
        own = set(self.nodes)
        return [arg for node in self.nodes for arg in node.args if arg.base not in own]


def fuse(nodes: list[Expr], outputs: list[Expr]) -> list[Kernel]:
    kernels: list[Kernel] = []  # last to run first, so that a higher position runs earlier
    users: dict[Expr, set[int]] = {}
    from_memory = dict.fromkeys(outputs, -1)  # the earliest kernel that must load the node
    newest: dict[tuple[str, Shape], int] = {}
    results: dict[Expr, list[Expr]] = {}  # of each scan, whose kernel writes them

    for node in reversed(nodes):
        if node.op in NO_WORK:
            continue
        if node.op == "result":
            results.setdefault(node.args[0], []).append(node)
            continue
        kind, domain, reduced = _loops_of(node)
        using = users.pop(node, set())
        position = max(using, default=-1)
        if kind == "scalars" or node.op == "reduce":  # these may share a loop with a stranger
            position = max(position, newest.get((kind, domain), -1))
        is_loaded = position <= from_memory.get(node, -1)
        if is_loaded or not _fits(kernels[position], kind, domain, reduced):
            position = newest[kind, domain] = len(kernels)
            kernels.append(Kernel(kind, domain))
        kernel = kernels[position]
        if kind == "scan":
            kernel.nodes += sorted(results.get(node, []), key=lambda result: -result.detail)
            kernel.stored.update(kernel.nodes)
        kernel.nodes.append(node)
        kernel.reduced = reduced or kernel.reduced
        if node in from_memory or using != {position} or node.op == "place":
            kernel.stored.add(node)
        for place, arg in enumerate(node.args):
            base = arg.base
            users.setdefault(base, set()).add(position)
            if not _in_registers(node, place, arg):
                from_memory[base] = max(position, from_memory.get(base, -1))

    for kernel in kernels:
        kernel.nodes.reverse()
    return kernels[::-1]


def _loops_of(node: Expr) -> tuple[str, Shape, Shape | None]:
    if node.op in ALONE:
        return node.op, (), None
    if node.op == "reduce":
        shape = node.args[0].shape
        long_axes = [axis for axis, length in enumerate(shape) if length != 1]
        return "loops", squeezed(shape), tuple(map(long_axes.index, node.detail[1]))
    domain = squeezed(node.args[1].shape if node.op == "place" else node.shape)
    return "loops" if domain or node.op in ("place", "gather") else "scalars", domain, None


def _fits(kernel: Kernel, kind: str, domain: Shape, reduced: Shape | None) -> bool:
    if kind in ALONE or (kernel.kind, kernel.domain) != (kind, domain):
        return False
    same_axes = not reduced or kernel.reduced in (None, reduced)
    return same_axes and (kind == "scalars" or len(kernel.nodes) < MAX_FUSED)


def _in_registers(user: Expr, place: int, arg: Expr) -> bool:
    """Whether `user` could take this argument straight from the op that makes it."""
    base = arg.base
    if user.op == "place" and place != 1:
        return place == 0 and base.op == "place" and user.detail[1] == "fill"
    if user.op in ALONE or user.op == "gather" or base.op in ("reduce", "place"):
        return False
    in_order = arg is base or arg.detail == (dense_strides(arg.shape), 0)
    return in_order and (arg is base or squeezed(arg.shape) == squeezed(base.shape))
