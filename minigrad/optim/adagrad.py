"""Adagrad and Adadelta, with PyTorch's formulas, defaults and names of state."""
# mypy: disable-error-code="override"

import numpy as np

from ..core.advice import explaining_keywords
from ..core.standin import Array
from .optimizer import Params, State
from .rules import _BuiltIn, _running, _uphill


class Adagrad(_BuiltIn):
    """Steps scaled by the root of the sum of all squares so far (Duchi, Hazan and Singer, 2011).

    `v = v + grad**2`, `p = p - lr * grad / (sqrt(v) + eps)`.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.Adagrad([w], lr=0.1).step()
    >>> round(w.data, 6)
    -0.1
    """

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )

    def update(
        self,
        data: Array,
        grad: Array,
        state: State,
        lr: float,
        *,
        lr_decay: float,
        weight_decay: float,
        initial_accumulator_value: float,
        eps: float,
        maximize: bool,
    ) -> Array:
        grad = _uphill(data, grad, weight_decay, maximize)
        step = state["step"] = state.get("step", 0.0) + 1
        total = state["sum"] = state.get("sum", initial_accumulator_value) + grad * grad
        return data - lr / (1 + (step - 1) * lr_decay) * (grad / (np.sqrt(total) + eps))


class Adadelta(_BuiltIn):
    """Steps as large as the recent ones, scaled by the recent gradients (Zeiler, 2012).

    `d = grad * sqrt(u + eps) / sqrt(v + eps)`, `p = p - lr * d`, where `v` and `u` are running
    means of `grad**2` and of the earlier `d**2`.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.Adadelta([w]).step()
    >>> round(w.data, 6)
    -0.003162
    """

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, rho=rho, eps=eps, weight_decay=weight_decay, maximize=maximize)

    def update(
        self,
        data: Array,
        grad: Array,
        state: State,
        lr: float,
        *,
        rho: float,
        eps: float,
        weight_decay: float,
        maximize: bool,
    ) -> Array:
        grad = _uphill(data, grad, weight_decay, maximize)
        square = _running(state, "square_avg", grad * grad, rho, 1 - rho)
        delta = grad * np.sqrt((state.get("acc_delta", 0.0) + eps) / (square + eps))
        _running(state, "acc_delta", delta * delta, rho, 1 - rho)
        return data - lr * delta
