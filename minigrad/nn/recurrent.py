"""Recurrent layers. Each is one short step, which the base class runs along a sequence."""

from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.standin import Array
from ..ops import relu, sigmoid, tanh
from ..transforms.looping import scan
from .activations import dropout
from .common import draw_evenly, fraction, parameter, read
from .dense import linear
from .module import Module

State = tuple[Array, ...]  # the hidden state, and for an LSTM the cell state too


class _Recurrent(Module):
    _gates: int
    _states = 1
    weight_ih_l0: Array

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        dtype: Any = None,
    ) -> None:
        self.input_size = whole("input_size", input_size)
        self.hidden_size = whole("hidden_size", hidden_size)
        self.num_layers = whole("num_layers", num_layers)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = fraction("dropout", dropout)
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            names = self._directions(layer)
            inputs = hidden_size * len(names) if layer else input_size
            shapes: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for name in names:
                for part, shape in shapes.items():
                    setattr(self, part + name, parameter(np.zeros(shape), dtype))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(self.hidden_size**-0.5, *self.parameters())

    def _directions(self, layer: int) -> list[str]:
        """How the names of a layer's parameters end, for each direction that it runs in."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def _step(self, from_input: Array, from_hidden: Array, *state: Array) -> State:
        raise NotImplementedError

    def forward(self, input: Array, hx: Any = None) -> tuple[Array, Any]:
        """The last layer's hidden state at every step, and every layer's last state."""
        x = read(input, self.weight_ih_l0)
        swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[int(swapped)]:
            axes = "rows, steps" if self.batch_first else "steps, rows"
            raise ValueError(
                f"{type(self).__name__} takes shape ({axes}, {self.input_size}) or "
                f"(steps, {self.input_size}), with at least one step, not {x.shape}"
            )
        x = x.swapaxes(0, 1) if swapped else x
        first = self._first_states(hx, x)
        last: list[State] = []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for name in self._directions(layer):
                output, state = self._run(name, x, tuple(part[len(last)] for part in first))
                outputs.append(output)
                last.append(state)
            x = np.concatenate(outputs, axis=-1) if self.bidirectional else outputs[0]
        states = tuple(np.stack(parts) for parts in zip(*last))
        return x.swapaxes(0, 1) if swapped else x, states if self._states > 1 else states[0]

    def _first_states(self, hx: Any, x: Array) -> State:
        shape = (self.num_layers * len(self._directions(0)), *x.shape[1:-1], self.hidden_size)
        if hx is None:
            return (np.zeros(shape, x.dtype),) * self._states
        if self._states > 1 and not (isinstance(hx, (tuple, list)) and len(hx) == self._states):
            raise TypeError("an LSTM's state is a pair: pass (hidden, cell)")
        states = tuple(read(part, x) for part in (hx if self._states > 1 else [hx]))
        for state in states:
            if state.shape != shape:
                raise ValueError(
                    f"the first state must have shape {shape}, which is (layers * directions, "
                    f"rows, hidden_size), not {state.shape}"
                )
        return states

    def _run(self, name: str, x: Array, state: State) -> tuple[Array, State]:
        """One layer in one direction. The input's share of every step is a single product."""
        weight_ih, weight_hh, bias_ih, bias_hh = (
            getattr(self, part + name, None)
            for part in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        from_input = linear(x, weight_ih, bias_ih)

        def step(state: State, row: Array) -> tuple[State, Array]:
            state = self._step(row, linear(state[0], weight_hh, bias_hh), *state)
            return state, state[0]

        state, hidden = scan(step, state, from_input, reverse=name.endswith("reverse"))
        return hidden, state


class RNN(_Recurrent):
    """Elman's recurrent layer: `h = tanh(linear(x) + linear(h))`, or the same with "relu".

    >>> output, last = mg.nn.RNN(3, 8)(np.ones((5, 2, 3)))
    >>> output.shape, last.shape
    ((5, 2, 8), (1, 2, 8))
    """

    _gates = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **settings: Any,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(input_size, hidden_size, num_layers, *args, **settings)
        self.nonlinearity = nonlinearity

    def _step(self, from_input: Array, from_hidden: Array, *state: Array) -> State:
        return ((tanh if self.nonlinearity == "tanh" else relu)(from_input + from_hidden),)


class GRU(_Recurrent):
    """A gated recurrent unit (Cho and others, 2014), with the gates ordered reset, update, new.

    >>> output, last = mg.nn.GRU(3, 8, batch_first=True)(np.ones((2, 5, 3)))
    >>> output.shape, last.shape
    ((2, 5, 8), (1, 2, 8))
    """

    _gates = 3

    def _step(self, from_input: Array, from_hidden: Array, *state: Array) -> State:
        n = self.hidden_size
        gates = sigmoid(from_input[..., : 2 * n] + from_hidden[..., : 2 * n])
        reset, update = gates[..., :n], gates[..., n:]
        new = tanh(from_input[..., 2 * n :] + reset * from_hidden[..., 2 * n :])
        return (new + update * (state[0] - new),)


class LSTM(_Recurrent):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). Its state is (hidden, cell).

    The gates are ordered input, forget, cell, output.

    >>> output, (hidden, cell) = mg.nn.LSTM(3, 8, num_layers=2)(np.ones((5, 2, 3)))
    >>> output.shape, cell.shape
    ((5, 2, 8), (2, 2, 8))
    """

    _gates, _states = 4, 2

    def _step(self, from_input: Array, from_hidden: Array, *state: Array) -> State:
        n, gates = self.hidden_size, from_input + from_hidden
        write, forget, new, show = (gates[..., k * n : (k + 1) * n] for k in range(4))
        cell = sigmoid(forget) * state[1] + sigmoid(write) * tanh(new)
        return sigmoid(show) * tanh(cell), cell
