"""The built-in optimizers. Their formulas, defaults and names of state are PyTorch's."""

import inspect
from dataclasses import KW_ONLY, InitVar
from typing import Annotated, Any, ClassVar

import numpy as np

from ..core.advice import unknown_keywords
from ..core.arrays import FLOAT32, python_float
from ..core.options import Fields, NotNegative, Share, number_in, with_options
from ..core.standin import Array
from ..engine.value import Value
from .optimizer import Optimizer, Params, State


@with_options
class _BuiltIn(Optimizer):
    """The fields of a rule are its `defaults`, and `update` is given those of a group."""

    params: InitVar[Params]
    _: KW_ONLY
    maximize: bool = False

    _declared: ClassVar[Fields]
    _keeps_options = False  # since each group has its own

    def __post_init__(self, params: Params, **options: Any) -> None:
        super().__init__(params, **options)

    def _checked(self, options: dict[str, Any]) -> dict[str, Any]:
        options = super()._checked(options)
        known = self.defaults.keys() | inspect.signature(self.update).parameters.keys()
        if unknown := [name for name in options if name not in known]:
            raise unknown_keywords(type(self).__name__, unknown)
        for name in options.keys() & self._declared.options.keys():
            self._declared.checked(name, options[name])
        if options.get("nesterov") and (options["dampening"] or not options["momentum"]):
            raise ValueError("nesterov=True needs a momentum above 0, and no dampening")
        return options

    def _fitted(self, state: State, param: Value) -> State:
        for name, entry in state.items():
            if name != "step" and np.shape(entry) != param.shape:
                raise ValueError(
                    f"the optimizer's {name!r} has shape {np.shape(entry)}, but its parameter "
                    f"has shape {param.shape}"
                )
        return super()._fitted(state, param)


def _two_decays(name: str, decays: Any) -> tuple[float, ...]:
    if np.shape(decays) != (2,):
        raise ValueError(f"{name} must be two numbers from 0 to below 1, not {decays!r}")
    return tuple(number_in(0, 1, is_open=True)(f"each of {name}", decay) for decay in decays)


def _uphill(data: Array, grad: Array, weight_decay: float, maximize: bool) -> Array:
    """The gradient of what is to be made small, with the penalty on the weights."""
    grad = -grad if maximize else grad
    return grad + weight_decay * data if weight_decay else grad


def _flushed(average: Array) -> Array:
    """Zero what has decayed to a denormal number, on which many processors are very slow."""
    smallest = 2.0**-126 if average.dtype == FLOAT32 else 2.0**-1022
    return average * (abs(average) >= smallest)


def _running(state: State, name: str, sample: Array, decay: float, weight: float) -> Array:
    """Move a running total, which starts from zero, to `decay * total + weight * sample`."""
    state[name] = _flushed(decay * state.get(name, 0.0) + weight * sample)
    return state[name]


@with_options
class GD(_BuiltIn):
    """Gradient descent: `p = p - lr * grad`. Under `fit`, each step sees all the rows.

    >>> w = Value(1.0)
    >>> optimizer = mg.optim.GD([w], lr=0.1)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.data
    0.8
    """

    lr: float = 1e-3
    momentum: NotNegative = 0.0
    dampening: Share = 0.0
    weight_decay: NotNegative = 0.0
    nesterov: bool = False

    batch_size: ClassVar[int | None] = None

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        grad = _uphill(data, grad, options["weight_decay"], options["maximize"])
        if momentum := options["momentum"]:
            weight = 1 - options["dampening"] if "momentum_buffer" in state else 1
            velocity = _running(state, "momentum_buffer", grad, momentum, weight)
            grad = grad + momentum * velocity if options["nesterov"] else velocity
        return data - lr * grad


class SGD(GD):
    """Stochastic gradient descent: the rule of `GD`, on one row at a time under `fit`.

    >>> mg.optim.SGD([Value(1.0)], lr=0.1).batch_size
    1
    """

    batch_size = 1


class MiniBatchGD(GD):
    """Mini-batch gradient descent: the rule of `GD`, on 32 rows at a time under `fit`.

    >>> mg.optim.MiniBatchGD([Value(1.0)], lr=0.1).batch_size
    32
    """

    batch_size = 32


@with_options
class Momentum(MiniBatchGD):
    """Descent with momentum (Polyak, 1964): `v = momentum * v + grad`, `p = p - lr * v`.

    With `nesterov=True` it looks ahead, and steps along `grad + momentum * v`.

    >>> w = Value(0.0)
    >>> optimizer = mg.optim.Momentum([w], lr=0.1)
    >>> for _ in range(2):
    ...     w.grad = 1.0
    ...     optimizer.step()
    >>> round(w.data, 10)
    -0.29
    """

    momentum: NotNegative = 0.9


@with_options
class RMSprop(_BuiltIn):
    """Steps scaled by the root of a running mean of squares (Tieleman and Hinton, 2012).

    `v = alpha * v + (1 - alpha) * grad**2`, `p = p - lr * grad / (sqrt(v) + eps)`.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.RMSprop([w], lr=0.01).step()
    >>> round(w.data, 6)
    -0.1
    """

    lr: float = 1e-2
    alpha: Share = 0.99
    eps: NotNegative = 1e-8
    weight_decay: NotNegative = 0.0
    momentum: NotNegative = 0.0
    centered: bool = False

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        grad = _uphill(data, grad, options["weight_decay"], options["maximize"])
        alpha = options["alpha"]
        square = _running(state, "square_avg", grad * grad, alpha, 1 - alpha)
        if options["centered"]:
            mean = _running(state, "grad_avg", grad, alpha, 1 - alpha)
            square = np.maximum(square - mean * mean, 0)  # rounding can take it below zero
        scaled = grad / (np.sqrt(square) + options["eps"])
        if options["momentum"]:
            scaled = _running(state, "momentum_buffer", scaled, options["momentum"], 1)
        return data - lr * scaled


@with_options
class Adam(_BuiltIn):
    """Running means of the gradient and of its square (Kingma and Ba, 2015).

    `p = p - lr * m / (sqrt(v) + eps)`, where each mean is corrected for its start at zero.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.Adam([w], lr=0.01).step()
    >>> round(w.data, 6)
    -0.01
    """

    lr: float = 1e-3
    betas: Annotated[tuple[float, float], _two_decays] = (0.9, 0.999)
    eps: NotNegative = 1e-8
    weight_decay: NotNegative = 0.0
    amsgrad: bool = False

    _decays_directly = False

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        (beta1, beta2), weight_decay = options["betas"], options["weight_decay"]
        if self._decays_directly:
            data, weight_decay = data * (1 - lr * weight_decay), 0.0
        grad = _uphill(data, grad, weight_decay, options["maximize"])
        step = state["step"] = state.get("step", 0.0) + 1
        mean = _running(state, "exp_avg", grad, beta1, 1 - beta1)
        square = _running(state, "exp_avg_sq", grad * grad, beta2, 1 - beta2)
        if options["amsgrad"]:
            square = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0.0), square)
        # The corrections go into two scalars, which leaves one root and one division an entry.
        root = python_float(np.sqrt(1 - beta2**step))
        rate = lr * root / (1 - beta1**step)
        return data - rate * (mean / (np.sqrt(square) + options["eps"] * root))


@with_options
class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019).

    `p = p * (1 - lr * weight_decay)`, and then Adam's step.

    >>> w = Value(1.0)
    >>> w.grad = 0.0
    >>> mg.optim.AdamW([w], lr=0.1, weight_decay=0.5).step()
    >>> w.data
    0.95
    """

    weight_decay: NotNegative = 1e-2

    _decays_directly = True


@with_options
class Adagrad(_BuiltIn):
    """Steps scaled by the root of the sum of all squares so far (Duchi, Hazan and Singer, 2011).

    `v = v + grad**2`, `p = p - lr * grad / (sqrt(v) + eps)`.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.Adagrad([w], lr=0.1).step()
    >>> round(w.data, 6)
    -0.1
    """

    lr: float = 1e-2
    lr_decay: NotNegative = 0.0
    weight_decay: NotNegative = 0.0
    initial_accumulator_value: NotNegative = 0.0
    eps: NotNegative = 1e-10

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        grad = _uphill(data, grad, options["weight_decay"], options["maximize"])
        step = state["step"] = state.get("step", 0.0) + 1
        total = state["sum"] = state.get("sum", options["initial_accumulator_value"]) + grad * grad
        rate = lr / (1 + (step - 1) * options["lr_decay"])
        return data - rate * (grad / (np.sqrt(total) + options["eps"]))


@with_options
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

    lr: float = 1.0
    rho: Share = 0.9
    eps: NotNegative = 1e-6
    weight_decay: NotNegative = 0.0

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        grad = _uphill(data, grad, options["weight_decay"], options["maximize"])
        rho, eps = options["rho"], options["eps"]
        square = _running(state, "square_avg", grad * grad, rho, 1 - rho)
        delta = grad * np.sqrt((state.get("acc_delta", 0.0) + eps) / (square + eps))
        _running(state, "acc_delta", delta * delta, rho, 1 - rho)
        return data - lr * delta
