"""One step of each recurrent layer, for a loop of your own."""

from typing import Any

import numpy as np

from ..core.checks import whole
from ..core.standin import Array
from .common import draw_evenly, parameter, read
from .dense import linear
from .module import Module
from .recurrent import GRU, LSTM, RNN


class _Cell(Module):
    _layer: Any  # the layer whose step this is

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, *, dtype: Any = None
    ) -> None:
        self.input_size = whole("input_size", input_size)
        self.hidden_size = whole("hidden_size", hidden_size)
        rows = self._layer._gates * hidden_size
        self.weight_ih = parameter(np.zeros((rows, input_size)), dtype)
        self.weight_hh = parameter(np.zeros((rows, hidden_size)), dtype)
        self.bias_ih = parameter(np.zeros(rows), dtype) if bias else None
        self.bias_hh = parameter(np.zeros(rows), dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw new starting weights."""
        draw_evenly(self.hidden_size**-0.5, *self.parameters())

    def forward(self, input: Array, hx: Any = None) -> Any:
        """The next state, from an input of shape (rows, input_size) and the state so far."""
        from_input, count = linear(input, self.weight_ih, self.bias_ih), self._layer._states
        shape = (*from_input.shape[:-1], self.hidden_size)
        if hx is None:
            state = [np.zeros(shape, from_input.dtype)] * count
        elif count > 1 and not (isinstance(hx, (tuple, list)) and len(hx) == count):
            raise TypeError("an LSTMCell's state is a pair: pass (hidden, cell)")
        else:
            state = [read(part, self.weight_hh) for part in (hx if count > 1 else [hx])]
        for part in state:
            if part.shape != shape:
                raise ValueError(f"the state must have shape {shape}, not {part.shape}")
        from_hidden = linear(state[0], self.weight_hh, self.bias_hh)
        state = self._layer._step(self, from_input, from_hidden, *state)
        return state if count > 1 else state[0]


class RNNCell(_Cell):
    """One step of `RNN`.

    >>> mg.nn.RNNCell(3, 8)(np.ones((2, 3))).shape
    (2, 8)
    """

    _layer = RNN

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        *,
        dtype: Any = None,
    ) -> None:
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f'nonlinearity must be "tanh" or "relu", not {nonlinearity!r}')
        super().__init__(input_size, hidden_size, bias, dtype=dtype)
        self.nonlinearity = nonlinearity


class GRUCell(_Cell):
    """One step of `GRU`.

    >>> cell = mg.nn.GRUCell(3, 8)
    >>> cell(np.ones((2, 3)), cell(np.ones((2, 3)))).shape
    (2, 8)
    """

    _layer = GRU


class LSTMCell(_Cell):
    """One step of `LSTM`. Its state is (hidden, cell).

    >>> hidden, cell = mg.nn.LSTMCell(3, 8)(np.ones((2, 3)))
    >>> hidden.shape
    (2, 8)
    """

    _layer = LSTM
