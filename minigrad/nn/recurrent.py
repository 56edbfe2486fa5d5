"""Recurrent nets. Each kind is one short step, which a cell takes once and a layer at every row."""

from dataclasses import KW_ONLY, InitVar
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np

from ..core.options import Count, Share, one_of, with_options
from ..core.standin import Array
from ..ops import relu, sigmoid, tanh
from .activations import dropout
from .common import draw_evenly, exported_whole, parameter, read
from .dense import linear
from .module import Module
from .recurrence import State, recur

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
_a_nonlinearity = one_of("tanh", "relu")


@with_options
class _Recurrent(Module):
    """What a cell and a layer share: the weights of a step, and the reading of a state."""

    input_size: Count
    hidden_size: Count
    _: KW_ONLY
    dtype: InitVar[Any] = None

    _gates: ClassVar[int]  # the weights have `hidden_size` rows for each
    _step: ClassVar[Any]  # a `Step`
    _has_cell = False  # its state is a pair

    if TYPE_CHECKING:  # the weights' names, such as "weight_ih_l0", depend on the options

        def __getattr__(self, name: str) -> Array: ...

    def _add_weights(self, ending: str, inputs: int, bias: bool, dtype: Any) -> None:
        rows = self._gates * self.hidden_size
        shapes = (rows, inputs), (rows, self.hidden_size), rows, rows
        for name, shape in zip(_WEIGHTS, shapes):
            is_wanted = bias or name.startswith("weight")
            setattr(self, name + ending, parameter(np.zeros(shape), dtype) if is_wanted else None)

    def _weights(self, ending: str = "") -> list[Array]:
        return [getattr(self, name + ending) for name in _WEIGHTS]

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(self.hidden_size**-0.5, *self.parameters())

    def _state(self, hx: Any, like: Array, shape: tuple[int, ...], axes: str) -> State:
        """The state that the user gave, or else zeros. `axes` names its axes, for the error."""
        if hx is None:
            return (np.zeros(shape, like.dtype),) * (2 if self._has_cell else 1)
        if self._has_cell and not (isinstance(hx, (tuple, list)) and len(hx) == 2):
            raise TypeError(f"an {type(self).__name__}'s state is a pair: pass (hidden, cell)")
        state = (read(hx[0], like), read(hx[1], like)) if self._has_cell else (read(hx, like),)
        for part in state:
            if part.shape != shape:
                raise ValueError(f"the state must have shape {shape}, for {axes}, not {part.shape}")
        return state


@with_options
class _Cell(_Recurrent):
    bias: bool = True

    def __post_init__(self, dtype: Any) -> None:
        self._add_weights("", self.input_size, self.bias, dtype)
        self.reset_parameters()

    def forward(self, input: Array, hx: Any = None) -> Any:
        """The next state, from an input of shape (rows, input_size) and the state so far."""
        weight_ih, weight_hh, bias_ih, bias_hh = self._weights()
        from_input = linear(input, weight_ih, bias_ih)
        shape = (*from_input.shape[:-1], self.hidden_size)
        state = self._state(hx, from_input, shape, "(rows, hidden_size)")
        state = self._step(from_input, linear(state[0], weight_hh, bias_hh), *state)
        return state if self._has_cell else state[0]


@with_options
class _Stacked(_Recurrent):
    """Apart from `_Layer`, since PyTorch's RNN takes `nonlinearity` right after this option."""

    num_layers: Count = 1


@with_options
class _Layer(_Stacked):
    bias: bool = True
    batch_first: bool = False
    dropout: Share = 0.0
    bidirectional: bool = False

    def __post_init__(self, dtype: Any) -> None:
        for layer in range(self.num_layers):
            endings = self._directions(layer)
            inputs = self.hidden_size * len(endings) if layer else self.input_size
            for ending in endings:
                self._add_weights(ending, inputs, self.bias, dtype)
        self.reset_parameters()

    def _directions(self, layer: int) -> list[str]:
        """How the names of a layer's parameters end, for each direction that it runs in."""
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def forward(self, input: Array, hx: Any = None) -> tuple[Array, Any]:
        """The last layer's hidden state at every step, and every layer's last state."""
        x = read(input, self._weights("_l0")[0])
        swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[int(swapped)]:
            axes = "rows, steps" if self.batch_first else "steps, rows"
            raise ValueError(
                f"{type(self).__name__} takes shape ({axes}, {self.input_size}) or "
                f"(steps, {self.input_size}), with at least one step, not {x.shape}"
            )
        x = x.swapaxes(0, 1) if swapped else x
        shape = (self.num_layers * len(self._directions(0)), *x.shape[1:-1], self.hidden_size)
        first = self._state(hx, x, shape, "(layers * directions, rows, hidden_size)")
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
        return x.swapaxes(0, 1) if swapped else x, states if self._has_cell else states[0]

    @exported_whole
    def _run(self, name: str, x: Array, state: State) -> tuple[Array, State]:
        """One layer in one direction. The input's share of every step is a single product."""
        weight_ih, weight_hh, bias_ih, bias_hh = self._weights(name)
        from_input = linear(x, weight_ih, bias_ih)
        return recur(self._step, name.endswith("reverse"), from_input, weight_hh, bias_hh, *state)


def _tanh_step(from_input: Array, from_hidden: Array, hidden: Array) -> State:
    return (tanh(from_input + from_hidden),)


def _relu_step(from_input: Array, from_hidden: Array, hidden: Array) -> State:
    return (relu(from_input + from_hidden),)


@with_options
class _Elman(_Recurrent):
    nonlinearity: Annotated[str, _a_nonlinearity] = "tanh"

    _gates = 1

    @property
    def _step(self) -> Any:
        chosen = _a_nonlinearity("nonlinearity", self.nonlinearity)  # it may have been set since
        return _tanh_step if chosen == "tanh" else _relu_step


@with_options
class RNN(_Layer, _Elman, _Stacked):
    """Elman's recurrent layer: `h = tanh(linear(x) + linear(h))`, or the same with "relu".

    >>> output, last = mg.nn.RNN(3, 8)(np.ones((5, 2, 3)))
    >>> output.shape, last.shape
    ((5, 2, 8), (1, 2, 8))
    """


class GRU(_Layer):
    """A gated recurrent unit (Cho and others, 2014), with the gates ordered reset, update, new.

    >>> output, last = mg.nn.GRU(3, 8, batch_first=True)(np.ones((2, 5, 3)))
    >>> output.shape, last.shape
    ((2, 5, 8), (1, 2, 8))
    """

    _gates = 3

    @staticmethod
    def _step(from_input: Array, from_hidden: Array, hidden: Array) -> State:
        n = hidden.shape[-1]
        gates = sigmoid(from_input[..., : 2 * n] + from_hidden[..., : 2 * n])
        reset, update = gates[..., :n], gates[..., n:]
        new = tanh(from_input[..., 2 * n :] + reset * from_hidden[..., 2 * n :])
        return (new + update * (hidden - new),)


class LSTM(_Layer):
    """Long short-term memory (Hochreiter and Schmidhuber, 1997). Its state is (hidden, cell).

    The gates are ordered input, forget, cell, output.

    >>> output, (hidden, cell) = mg.nn.LSTM(3, 8, num_layers=2)(np.ones((5, 2, 3)))
    >>> output.shape, cell.shape
    ((5, 2, 8), (2, 2, 8))
    """

    _gates, _has_cell = 4, True

    @staticmethod
    def _step(from_input: Array, from_hidden: Array, hidden: Array, cell: Array) -> State:
        n, gates = hidden.shape[-1], from_input + from_hidden
        write, forget, new, show = (gates[..., k * n : (k + 1) * n] for k in range(4))
        cell = sigmoid(forget) * cell + sigmoid(write) * tanh(new)
        return sigmoid(show) * tanh(cell), cell


@with_options
class RNNCell(_Elman, _Cell):
    """One step of `RNN`.

    >>> mg.nn.RNNCell(3, 8)(np.ones((2, 3))).shape
    (2, 8)
    """


class GRUCell(_Cell):
    """One step of `GRU`.

    >>> cell = mg.nn.GRUCell(3, 8)
    >>> cell(np.ones((2, 3)), cell(np.ones((2, 3)))).shape
    (2, 8)
    """

    _gates, _step = GRU._gates, staticmethod(GRU._step)


class LSTMCell(_Cell):
    """One step of `LSTM`. Its state is (hidden, cell).

    >>> hidden, cell = mg.nn.LSTMCell(3, 8)(np.ones((2, 3)))
    >>> hidden.shape
    (2, 8)
    """

    _gates, _step, _has_cell = LSTM._gates, staticmethod(LSTM._step), True
