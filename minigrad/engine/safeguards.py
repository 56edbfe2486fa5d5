"""What is wrapped round a backward pass so that it gives no false NaN, and no false number."""

import contextlib
import functools
from collections.abc import Callable, Container, Iterable
from typing import Any

import numpy as np

from ..core.modes import switched, watcher
from ..core.presuming import may_hold_nan
from ..core.standin import Array, outermost
from .anomaly import Watcher
from .graph import Node, written_out
from .masks import Masks
from .pairing import check_pairing
from .survey import Survey

Grads = dict[Node, Array]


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
        found, watch = Survey(order, recorded), watcher.get()
        if found.may_cross_rows:
            check_pairing(order)
        is_plain = used is None and not (found.has_loops or watch)
        if found.has_summaries:  # their rules take plain arrays, and follow no masks
            if is_plain and not recorded and outermost((seed, order[0].out)) is None:
                with contextlib.suppress(np.linalg.LinAlgError):
                    grads = backpropagate(order, seed, rule, keep)
                    if not any(map(may_hold_nan, _ends(order, grads, keep))):
                        return grads
            grads = safely(written_out(order), seed, rule, keep, used, recorded)
            return {node: grads[node] for node in order if node in grads}  # not their replacements
        if is_plain and not (found.has_choices or found.has_edges):
            return backpropagate(order, seed, rule, keep)

        masks = functools.partial(Masks, order, used, recorded)
        if watch:
            with switched(watcher, Watcher(in_backward=True)):
                watched = watch.around(masks(thorough=True).around(rule))
                return backpropagate(order, seed, watched, keep)
        if found.has_loops:
            grads = backpropagate(order, seed, masks().around(rule), keep)
            after_pass(order, _ends(order, grads, keep))
            return grads
        for has_masks in (False, True) if found.is_worth_a_try() else ():
            try:
                tried = masks(thorough=False).around(rule) if has_masks else rule
                grads = backpropagate(order, seed, tried, keep)
            except np.linalg.LinAlgError:  # the matrix may be one that was not used
                break
            if not any(map(may_hold_nan, _ends(order, grads, keep))):
                return grads
        return backpropagate(order, seed, masks(thorough=True).around(rule), keep)

    return safely


def _ends(order: list[Node], grads: Grads, keep: Container[Node] | None) -> Iterable[Array]:
    return grads.values() if keep else [grads[n] for n in order if not n.op and n in grads]


def after_pass(order: list[Node], results: Iterable[Array]) -> None:
    """Show the results of a pass to any op in it that asks for them."""
    for test in {node.op.after_pass for node in order if node.op} - {None}:
        test(order[0].out, list(results))


# A graph is freed all at once. glibc would hand that memory back to the system, and each step would
# fault it in again at up to half its time. Once it has freed one large block, it keeps it.
np.empty(30 * 2**20, np.uint8)
