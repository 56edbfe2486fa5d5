"""An op that stands for many others, where plain arrays have a much quicker way than op by op.

Its rules serve only a plain backward pass that gives no NaN. For anything else, such as a higher
derivative, a batch of gradients or a pass with masks, `written_out` puts the ops back in its place.
"""

import functools
from collections.abc import Callable
from typing import Any

from numpy import ndarray

from ..core.loops import loop_trace
from ..core.modes import recording, switched, watcher
from ..core.op import Op, Rule
from ..core.standin import Array
from .graph import Node, outputs_first
from .value import Value


def summary(
    name: str, definition: Callable[..., Any], forward: Any, *rules: Rule, joint: bool = False
) -> Op:
    """An op whose `forward` gives for plain arrays what `definition` gives by ordinary ops."""
    return Op(name, forward, rules, joint=joint, nodes=functools.partial(_nodes, definition))


def may_summarize(*arrays: Array) -> bool:
    """Whether these are plain arrays of one dtype, or Values of them, and nothing is looking on."""
    numbers = [x.raw if type(x) is Value else x for x in arrays]
    is_plain = all([type(x) is ndarray and x.size and x.dtype == numbers[0].dtype for x in numbers])
    return is_plain and not (watcher.get() or loop_trace.get())


def _nodes(definition: Callable[..., Any], node: Node) -> list[Node]:
    """The nodes that the definition makes from this node's arguments, newest first."""
    with switched(recording, True), switched(watcher, None):
        result = definition(*map(Value.wrap, node.args, node.parents), **node.settings)
    given: set[Any] = set(node.parents)
    return [each for each in outputs_first(result.node, given) if each not in given]
