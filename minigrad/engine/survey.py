"""One quick look at a graph's ops, to tell which safeguards a pass through it needs."""

import math

import numpy as np

from ..core.op import Kind
from ..core.presuming import innermost, is_on_trial, looks_later, may_hold_nan, presumed
from ..core.standin import Array, StandIn
from .graph import Node

# An enum's members are slow to look up.
_MOVES, _SELECTS, _ELEMENTWISE = Kind.MOVES, Kind.SELECTS, Kind.ELEMENTWISE


class Survey:
    """`order` has the newest node first, so an op is seen before any that it was computed from."""

    has_choices = False  # an op may drop entries whose slopes are NaN
    has_edges = False  # a zero may meet an infinite slope, or an infinity in the data a zero slope
    is_rough = False  # the next derivative may be NaN where this one is not
    has_loops = False
    has_summaries = False  # an op stands for many others
    may_cross_rows = False  # an op broadcasts both its arguments

    def __init__(self, order: list[Node], is_recorded: bool) -> None:
        # An op can do harm only if a later one drops entries, or may make an infinity finite.
        is_dropped = is_flattened = False
        products = []  # a net's first layer is far cheaper to look at than all its gradients
        for node in order:
            op = node.op
            if op is None:
                continue
            if op.pointwise and len(node.args) == 2:
                x, y = node.args
                if getattr(x, "size", 1) < getattr(node.out, "size", 1) > getattr(y, "size", 1):
                    self.may_cross_rows = True
            if (is_flattened or is_dropped) and None in node.parents and _has_data(node):
                if op.absorbing:
                    self.has_edges = True
                elif op.bilinear and is_flattened:
                    products.append(node.out)
            kind = op.kind
            if kind is _MOVES:
                continue
            if kind is _SELECTS:
                is_dropped = True
                self.has_choices = self.has_choices or not op.tame
            elif kind is _ELEMENTWISE or op.reads:
                if is_dropped and op.pointwise:
                    self.has_choices = True
                if not op.tame or (op.tame is not True and not op.tame(_last_number(node))):
                    is_flattened = True
                    if op.steep:
                        self.has_edges = self.is_rough = True
                if op.rough:
                    self.is_rough = True
            elif op.after_pass:
                self.has_loops = True
            elif op.may_skip:
                given = (x for x, parent in zip(node.args, node.parents) if parent is not None)
                self.has_choices = self.has_choices or any(map(may_hold_nan, given))
            elif op.nodes:
                self.has_summaries = True
        self._root, self._may_wait = order[0], is_recorded and self.is_rough
        if self._may_wait or (products and not self.has_edges and any(map(_may_be_inf, products))):
            self.has_edges = True

    def is_worth_a_try(self) -> bool:
        """Whether to start with no masks, or few. They matter only once a NaN appears.

        That will not do if the NaN may wait for the next derivative, or if it could not be seen.
        """
        out = innermost(getattr(self._root, "out", None))
        is_in_a_loop = isinstance(out, StandIn) and out.level > 0 and not hasattr(out, "node")
        return looks_later.get() or (not self._may_wait and (not is_in_a_loop or is_on_trial()))


def _may_be_inf(x: Array) -> bool:
    if type(x) is np.ndarray:
        return not math.isfinite(np.vdot(x, x))
    return not (looks_later.get() or presumed(np.isfinite(x)))


def _last_number(node: Node) -> float | None:
    last = node.args[-1]
    return last if node.parents[-1] is None and type(last) in (int, float) else None


def _has_data(node: Node) -> bool:
    """Whether the op has a constant that may be zero or infinite."""
    for parent, arg in zip(node.parents, node.args):
        if parent is None and not (type(arg) in (int, float) and 0 < abs(arg) < math.inf):
            return True
    return False
