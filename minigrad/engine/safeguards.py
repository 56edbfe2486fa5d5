"""What is wrapped round a backward pass so that it gives no false NaN, and no false number."""

import functools
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from ..core.modes import watcher
from ..core.op import Kind
from ..core.standin import Array, StandIn
from .graph import Node
from .masks import Masks, is_whole_power
from .pairing import check_pairing

Grads = dict[Node, Array]
_SELECTS = Kind.SELECTS  # an enum's members are slow to look up


def safeguarded(backpropagate: Callable[..., Grads]) -> Callable[..., Grads]:
    """Adds two keywords. `used` marks the entries of the seed that count, and `recorded` says
    that the pass may itself be differentiated."""

    @functools.wraps(backpropagate)
    @np.errstate(all="ignore")
    def safely(
        order: list[Node],
        seed: Array,
        rule: Callable[..., Any],
        keep: Container[Node] | None,
        used: Array | None = None,
        recorded: bool = False,
    ) -> Grads:
        _keep_freed_memory()
        can_hide_nan, may_cross_rows, has_loops = _survey(order)
        if may_cross_rows:
            check_pairing(order)
        if watch := watcher.get():
            with watch.backward_pass():
                masked = Masks(order, used, recorded).around(rule)
                return backpropagate(order, seed, watch.around(masked), keep)
        if used is None and not (can_hide_nan or has_loops):
            return backpropagate(order, seed, rule, keep)
        if not (recorded or has_loops or isinstance(getattr(order[0], "out", None), StandIn)):
            # Masks cost time and matter only once a NaN appears, so try without.
            grads = backpropagate(order, seed, rule, keep)
            ends = grads.values() if keep else [grads[n] for n in order if not n.op and n in grads]
            if not any(map(may_hold_nan, ends)):
                return grads
        grads = backpropagate(order, seed, Masks(order, used, recorded).around(rule), keep)
        if has_loops:
            after_pass(order, (grads[n] for n in order if n in grads and (keep or not n.op)))
        return grads

    return safely


def _survey(order: list[Node]) -> tuple[bool, bool, bool]:
    """Whether masks could matter, any op broadcasts both its arguments, and any is a loop."""
    can_hide_nan = may_cross_rows = has_loops = False
    for node in order:
        if op := node.op:
            if op.kind is _SELECTS or (op.steep and not is_whole_power(node)):
                can_hide_nan = True
            elif op.after_pass:
                has_loops = True
            if op.pointwise and len(node.args) == 2 and getattr(node.out, "ndim", 0) > 1:
                x, y = node.args
                if getattr(x, "size", 1) < node.out.size > getattr(y, "size", 1):
                    may_cross_rows = True
    return can_hide_nan, may_cross_rows, has_loops


def after_pass(order: list[Node], results: Iterable[Array]) -> None:
    """Show the results of a pass to any op in it that asks for them."""
    for test in {node.op.after_pass for node in order if node.op} - {None}:
        test(list(results))


def may_hold_nan(grad: Array) -> bool:
    """True for any stand-in but a batch of real arrays."""
    numbers = getattr(grad, "rows", grad) if isinstance(grad, StandIn) else grad
    if isinstance(numbers, StandIn):
        return True
    square = np.vdot(numbers, numbers) if type(numbers) is np.ndarray else numbers
    return square != square


@functools.cache
def _keep_freed_memory() -> None:
    """A graph is freed all at once. glibc would hand that memory back to the system, and each step
    would fault it in again at up to half its time. Once it has freed one large block, it keeps it.
    """
    np.empty(30 * 2**20, np.uint8)
