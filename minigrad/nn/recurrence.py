"""A recurrent layer's loop over the steps, which eager code takes as one op.

A node for each op at each step would take most of the time, so the op runs the steps on plain
arrays. Its rule knows no derivative: it asks the engine for the slopes of many steps at once, and
then only multiplies and adds its way back through them.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..core.modes import recording, switched
from ..core.standin import Array
from ..engine.backward import backpropagate, chain_rule
from ..engine.graph import Leaf, outputs_first
from ..engine.summaries import may_summarize, summary
from ..engine.value import Value
from ..ops.shortcuts import sum_leading
from ..transforms.looping import scan
from .dense import linear

State = tuple[Array, ...]  # the hidden state, and for an LSTM the cell state too
# The next state, from the input's share of the gates, the hidden state's share, and the state.
# The gates lie one after another along the last axis, and no entry of a state reads another's.
Step = Callable[..., State]

_FEWEST_STEPS = 4  # that are worth the op
_STRETCH = 2**14  # entries of a state whose slopes are found at once, and stay in the cache


def recur(
    step: Step, reverse: bool, from_input: Array, weight: Array, bias: Array | None, *state: Array
) -> tuple[Array, State]:
    """The hidden state after each step, and the last state."""
    offset = np.zeros(len(weight), weight.dtype) if bias is None else bias
    if len(from_input) >= _FEWEST_STEPS and may_summarize(from_input, weight, offset, *state):
        rows = from_input[::-1] if reverse else from_input
        states = _STEPS(rows, weight, offset, *state, step=step, shares=[])
        last = tuple(states[part, -1] for part in range(len(state)))
        return states[0, ::-1] if reverse else states[0], last

    def body(state: State, row: Array) -> tuple[State, Array]:
        state = step(row, linear(state[0], weight, bias), *state)
        return state, state[0]

    state, hidden = scan(body, state, from_input, reverse=reverse)
    return hidden, state


def _by_ops(from_input: Array, weight: Array, bias: Array, *state: Array, **settings: Any) -> Array:
    """Each part of the state after each step."""
    states = []
    for row in from_input:
        states.append(state := settings["step"](row, linear(state[0], weight, bias), *state))
    return np.stack([np.stack(part) for part in zip(*states)])


def _forward(
    from_input: Array, weight: Array, bias: Array, *state: Array, step: Step, shares: list[Array]
) -> Array:
    """The same numbers. It leaves both shares of every step in `shares`, for the rule.

    Each has the shape (steps, gates, rows, width), so that a gate is one unbroken run of entries.
    """
    steps, shape, width = len(from_input), state[0].shape, weight.shape[1]
    by_input = from_input.reshape(steps, -1, len(weight) // width, width).swapaxes(1, 2).copy()
    by_hidden = np.empty_like(by_input)
    matrices = weight.reshape(-1, width, width).mT.copy()
    bias = np.broadcast_to(bias.reshape(-1, 1, width), by_input.shape[1:]).copy()
    shares[:] = by_input, by_hidden
    state, states = tuple(part.ravel() for part in state), []
    for row, share in zip(by_input.reshape(steps, -1), by_hidden):
        np.matmul(state[0].reshape(-1, width), matrices, out=share)
        share += bias
        states.append(state := step(row, share.ravel(), *state))
    return np.array(list(zip(*states))).reshape(len(state), steps, *shape)


def _slopes(step: Step, arrays: list[Array]) -> tuple[list[dict[int, Array]], bool]:
    """For each argument of a step, the slope of each part of the result that depends on it.

    Also whether the two shares have the very same slopes, as they do if the step adds them.
    """
    leaves = [Leaf() for _ in arrays]
    with switched(recording, True):
        results = step(*(Value.wrap(x.reshape(len(x), -1), at) for x, at in zip(arrays, leaves)))
    passes = [backpropagate(outputs_first(y.node), y.ones(), chain_rule, leaves) for y in results]
    slopes = [
        {part: grads[leaf].reshape(x.shape) for part, grads in enumerate(passes) if leaf in grads}
        for x, leaf in zip(arrays, leaves)
    ]
    return slopes, all(grads.get(leaves[0]) is grads.get(leaves[1]) for grads in passes)


def _chained(slopes: dict[int, Array], t: int, grads: list[Array], total: Array = None) -> Array:
    """`total` plus an argument's gradient at a step, from those of the parts of the result."""
    for part, slope in slopes.items():
        term = slope[t] * grads[part]
        total = term if total is None else np.add(total, term, out=term)
    return total


def _backward(
    g: Array, out: Array, x: Array, weight: Array, bias: Array, *first: Array, **settings: Any
) -> list[Array]:
    shares = settings["shares"]
    steps, gates, rows, width = shares[0].shape
    g, out = (each.reshape(len(first), steps, rows, width) for each in (g, out))
    before = [np.concatenate([y.reshape(1, rows, width), ys[:-1]]) for y, ys in zip(first, out)]
    to_input, to_hidden = (np.empty((steps, rows, gates, width), g.dtype) for _ in shares)
    later: list[Array] = [0.0] * len(first)  # each part's gradient, from the steps after this one
    length = max(1, _STRETCH // (rows * width))
    for start in reversed(range(0, steps, length)):
        stretch = [each[start : start + length] for each in (*shares, *before)]
        (by_input, by_hidden, *by_state), are_alike = _slopes(settings["step"], stretch)
        for i, t in reversed(list(enumerate(range(steps)[start : start + length]))):
            grads = [g[part, t] + more for part, more in enumerate(later)]
            if not are_alike:
                to_input[t] = _chained(by_input, i, grads).swapaxes(0, 1)
            to_hidden[t] = _chained(by_hidden, i, grads).swapaxes(0, 1)
            later = [_chained(by_state[0], i, grads, to_hidden[t].reshape(rows, -1).dot(weight))]
            later += [_chained(slopes, i, grads) for slopes in by_state[1:]]
    to_input = (to_hidden if are_alike else to_input).reshape(x.shape)
    to_hidden = to_hidden.reshape(steps * rows, -1)
    to_weight = to_hidden.T @ before[0].reshape(-1, width)
    to_first = [grad.reshape(part.shape) for grad, part in zip(later, first)]
    return [to_input, to_weight, sum_leading(to_hidden, 1), *to_first]


_STEPS = summary("recurrence", _by_ops, _forward, _backward, joint=True)
