"""Drops what is computed for nothing or computed twice, in a graph and in its loops."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from ..graph import needed_for, rewritten, scan_result
from ..ir import SLOW, Expr, Factor, Gather, Matmul, Placeholder, Routine, Scan, ScanResult


def trimmed(nodes: Sequence[Expr], outputs: Sequence[Expr]) -> list[Expr]:
    """The live nodes. Each scan among them is left with just the results that are needed."""
    live, kept = set(outputs), list[Expr]()
    results: dict[Expr, dict[int, ScanResult]] = {}  # the live ones of each scan
    for node in reversed(nodes):
        if isinstance(node, ScanResult):
            if node in live:
                results.setdefault(node.args[0], {})[node.index] = node
        elif node in live or node in results or node.is_kept:
            if isinstance(node, Scan):
                kept += reversed(_trim(node, results.get(node, {})))
            kept.append(node)
            live.update(node.args)
    return kept[::-1]


def _trim(scan: Scan, results: dict[int, ScanResult]) -> list[Expr]:
    """Change a loop to do only what these results need. Gives them, and one for each carry."""
    roots = [node for node in scan.nodes if node.is_kept]
    roots += [] if scan.gate is None else [scan.inputs[scan.gate]]
    wanted = set(results)
    while True:  # a carry is needed if anything that is needed reads it
        needed = needed_for([*roots, *(scan.outputs[i] for i in wanted)])
        carries = {i for i in range(scan.carries) if scan.inputs[i] in needed or i in wanted}
        if carries <= wanted:
            break
        wanted |= carries
    kept = [results.get(i) or scan_result(scan, i) for i in sorted(wanted)]
    for index, result in enumerate(kept):
        result.index = index
    inputs = [i for i, x in enumerate(scan.inputs) if i in carries or x in needed]
    scan.args = tuple(scan.args[i] for i in inputs)
    scan.inputs = tuple(scan.inputs[i] for i in inputs)
    scan.nodes = tuple(node for node in scan.nodes if node in needed)
    scan.outputs = tuple(scan.outputs[i] for i in sorted(wanted))
    scan.sliced = sum(0 <= i - scan.carries < scan.sliced for i in inputs)
    scan.carries = len(carries)
    scan.gate = None if scan.gate is None else inputs.index(scan.gate)
    return [*kept]


def remembered(nodes: list[Expr], only_reads: bool = False) -> list[Expr]:
    """Lets a loop read what an earlier loop has computed, in place of computing it again.

    A backward loop runs each step again, from the carries that the forward loop stacked. A product
    or an exponential is quicker to stack as well. Gives the same nodes, and those new results.

    Reads from a buffer are shared before loops are trimmed, as the earlier may have no use for one.
    """
    added: dict[Expr, list[Expr]] = {}
    for scan in [node for node in nodes if isinstance(node, Scan)]:
        rows = scan.args[scan.carries :][: scan.sliced]
        for earlier in dict.fromkeys(arg for row in rows for arg in row.args):
            if isinstance(earlier, Scan) and earlier.length == scan.length:
                added.setdefault(earlier, []).extend(_share(earlier, scan, only_reads))
    return [x for node in nodes for x in (node, *added.get(node, ()))]


def _share(earlier: Scan, scan: Scan, only_reads: bool) -> list[Expr]:
    if only_reads and not any(isinstance(node, Gather) for node in scan.nodes):
        return []
    same, shared = _same_nodes(earlier, scan), scan.inputs[scan.carries + scan.sliced :]
    kinds = Gather if only_reads else Expr
    worth = {x for x in same if isinstance(x, kinds) and _is_worth_keeping(x, shared)}
    slow = cut(scan, (worth | sums_behind(worth)).__contains__)
    gate, later = (None if x.gate is None else x.inputs[x.gate] for x in (earlier, scan))
    if gate and (later is None or same.get(later) is not gate):
        return []  # it skips steps that the later one takes
    if sum(node.size for node in slow) > spare_entries(earlier):
        return []
    first = len(earlier.outputs)
    earlier.outputs += tuple(same[node] for node in slow)
    rows = {node: scan_result(earlier, index) for index, node in enumerate(slow, first)}
    read_rows(scan, rows)
    return list(rows.values())


def _is_worth_keeping(node: Expr, shared: Sequence[Expr]) -> bool:
    """A few entries of a buffer are, since then the buffer itself need not be stacked."""
    read = [x.base.size for x in node.args if x.base not in shared]
    is_a_part = node.kernel == "loops" and 16 * node.size < max(read, default=0)
    return is_a_part or node.name in SLOW or isinstance(node, (Matmul, Factor, Routine))


def sums_behind(nodes: Iterable[Expr]) -> set[Expr]:
    """What these nodes are computed from, as far as its rounding depends on the order of terms.

    No pass may make such a node in two places, or the maximum of one might not be in the other.
    """

    def has_terms(node: Expr) -> bool:
        how = getattr(node, "how", None) or getattr(node, "mode", None)  # of a Reduce or a Put
        return how in ("add", "multiply") or isinstance(node, Matmul)

    return {node for node in needed_for(nodes) if node.dtype.kind == "f" and has_terms(node)}


def _same_nodes(earlier: Scan, scan: Scan) -> dict[Expr, Expr]:
    """For the nodes of a loop that have one, the earlier loop's node with the same numbers."""

    def given(loop: Scan) -> list[tuple[tuple[Expr, bool], Expr]]:
        """Its inputs other than the carries, each after its argument and whether that is sliced."""
        pairs = list(zip(loop.args, loop.inputs))[loop.carries :]
        return [((arg, i < loop.sliced), node) for i, (arg, node) in enumerate(pairs)]

    theirs = dict(given(earlier))
    for arg in scan.args:
        if isinstance(arg, ScanResult) and arg.args == (earlier,) and arg.index >= earlier.carries:
            theirs[arg, True] = earlier.outputs[arg.index]
    same = {node: theirs[key] for key, node in given(scan) if key in theirs}
    by_form = {node.form(node.args): node for node in earlier.nodes}
    for node in scan.nodes:
        form = node.form(tuple(same.get(arg, arg) for arg in node.args))
        if form in by_form:
            same[node] = by_form[form]
    return same


def read_rows(scan: Scan, rows: Mapping[Expr, Expr]) -> None:
    """Change a loop to take some of its nodes from arrays with a row for each step."""
    inputs = {node: Placeholder((), node.shape, node.dtype) for node in rows}
    graph, scan.outputs = rewritten(scan.nodes, scan.outputs, known=inputs)
    at = scan.carries + scan.sliced
    scan.args = (*scan.args[:at], *rows.values(), *scan.args[at:])
    scan.inputs = (*scan.inputs[:at], *inputs.values(), *scan.inputs[at:])
    scan.nodes, scan.sliced = tuple(graph.nodes), scan.sliced + len(rows)


def spare_entries(scan: Scan) -> int:
    """How many more entries a step may keep, with memory still in proportion to what it must."""
    return 6 * sum(x.size for x in scan.inputs[: scan.carries + scan.sliced])


def cut(scan: Scan, is_wanted: Callable[[Expr], bool]) -> list[Expr]:
    """The wanted nodes that are met first, on the way back from a body's outputs."""
    wanted = set(filter(is_wanted, scan.nodes))
    met = needed_for([*scan.outputs, *(x for x in scan.nodes if x.is_kept)], stops=wanted)
    return [node for node in reversed(scan.nodes) if node in wanted and node in met]
