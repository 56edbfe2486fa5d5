"""The built-in optimizers. Their formulas, defaults and names of state are PyTorch's."""
# Each rule names the options that it takes, which mypy counts as narrowing the base class's.
# mypy: disable-error-code="override"

import math
from typing import Any, ClassVar

import numpy as np

from ..core.advice import explaining_keywords
from ..core.arrays import FLOAT32, python_float
from ..core.standin import Array
from ..engine.value import Value
from .optimizer import Optimizer, Params, State

# The largest that each numeric option may be. None may be negative.
_BELOW_ONE = math.nextafter(1, 0)
_LIMITS = {"alpha": 1, "betas": _BELOW_ONE, "dampening": 1, "rho": 1}
_LIMITS |= dict.fromkeys(["eps", "momentum", "weight_decay"], math.inf)
_LIMITS |= dict.fromkeys(["initial_accumulator_value", "lr_decay"], math.inf)


class _BuiltIn(Optimizer):
    """Checks the options and the saved state of the rules below."""

    def _checked(self, options: dict[str, Any]) -> dict[str, Any]:
        options = super()._checked(options)
        for name in _LIMITS.keys() & options.keys():
            option, limit = np.asarray(options[name]), _LIMITS[name]
            shape, wanted = ((2,), "two numbers") if name == "betas" else ((), "a number")
            is_numeric = option.dtype.kind in "iuf" and option.shape == shape
            if not (is_numeric and np.all((option >= 0) & (option <= limit))):
                top = {1: " to 1", _BELOW_ONE: " to below 1"}.get(limit, " up")
                raise ValueError(f"{name} must be {wanted} from 0{top}, not {options[name]!r}")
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


class GD(_BuiltIn):
    """Gradient descent: `p = p - lr * grad`. Under `fit`, each step sees all the rows.

    >>> w = Value(1.0)
    >>> optimizer = mg.optim.GD([w], lr=0.1)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.data
    0.8
    """

    batch_size: ClassVar[int | None] = None

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    def update(
        self,
        data: Array,
        grad: Array,
        state: State,
        lr: float,
        *,
        momentum: float,
        dampening: float,
        weight_decay: float,
        nesterov: bool,
        maximize: bool,
    ) -> Array:
        grad = _uphill(data, grad, weight_decay, maximize)
        if momentum:
            weight = 1 - dampening if "momentum_buffer" in state else 1
            velocity = _running(state, "momentum_buffer", grad, momentum, weight)
            grad = grad + momentum * velocity if nesterov else velocity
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

    @explaining_keywords
    def __init__(
        self, params: Params, lr: float = 1e-3, momentum: float = 0.9, *args: Any, **options: Any
    ) -> None:
        super().__init__(params, lr, momentum, *args, **options)


class RMSprop(_BuiltIn):
    """Steps scaled by the root of a running mean of squares (Tieleman and Hinton, 2012).

    `v = alpha * v + (1 - alpha) * grad**2`, `p = p - lr * grad / (sqrt(v) + eps)`.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.RMSprop([w], lr=0.01).step()
    >>> round(w.data, 6)
    -0.1
    """

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    def update(
        self,
        data: Array,
        grad: Array,
        state: State,
        lr: float,
        *,
        alpha: float,
        eps: float,
        weight_decay: float,
        momentum: float,
        centered: bool,
        maximize: bool,
    ) -> Array:
        grad = _uphill(data, grad, weight_decay, maximize)
        square = _running(state, "square_avg", grad * grad, alpha, 1 - alpha)
        if centered:
            mean = _running(state, "grad_avg", grad, alpha, 1 - alpha)
            square = np.maximum(square - mean * mean, 0)  # rounding can take it below zero
        scaled = grad / (np.sqrt(square) + eps)
        if momentum:
            scaled = _running(state, "momentum_buffer", scaled, momentum, 1)
        return data - lr * scaled


class Adam(_BuiltIn):
    """Running means of the gradient and of its square (Kingma and Ba, 2015).

    `p = p - lr * m / (sqrt(v) + eps)`, where each mean is corrected for its start at zero.

    >>> w = Value(0.0)
    >>> w.grad = 5.0
    >>> mg.optim.Adam([w], lr=0.01).step()
    >>> round(w.data, 6)
    -0.01
    """

    _decays_directly = False

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
        )

    def update(
        self,
        data: Array,
        grad: Array,
        state: State,
        lr: float,
        *,
        betas: tuple[float, float],
        eps: float,
        weight_decay: float,
        amsgrad: bool,
        maximize: bool,
    ) -> Array:
        beta1, beta2 = betas
        if self._decays_directly:
            data, weight_decay = data * (1 - lr * weight_decay), 0.0
        grad = _uphill(data, grad, weight_decay, maximize)
        step = state["step"] = state.get("step", 0.0) + 1
        mean = _running(state, "exp_avg", grad, beta1, 1 - beta1)
        square = _running(state, "exp_avg_sq", grad * grad, beta2, 1 - beta2)
        if amsgrad:
            square = state["max_exp_avg_sq"] = np.maximum(state.get("max_exp_avg_sq", 0.0), square)
        # The corrections go into two scalars, which leaves one root and one division an entry.
        root = python_float(np.sqrt(1 - beta2**step))
        rate = lr * root / (1 - beta1**step)
        return data - rate * (mean / (np.sqrt(square) + eps * root))


class AdamW(Adam):
    """Adam whose weight decay shrinks the weights directly (Loshchilov and Hutter, 2019).

    `p = p * (1 - lr * weight_decay)`, and then Adam's step.

    >>> w = Value(1.0)
    >>> w.grad = 0.0
    >>> mg.optim.AdamW([w], lr=0.1, weight_decay=0.5).step()
    >>> w.data
    0.95
    """

    _decays_directly = True

    @explaining_keywords
    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad, maximize=maximize)
