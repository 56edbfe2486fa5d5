"""The base class: it finds the gradients, applies an update rule and keeps the rule's state."""

import copy
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import numpy as np
from numpy import ndarray

from ..core.arrays import FLOAT64, copied, numpy_float, unboxed
from ..core.hot import hooks
from ..core.interrupts import completely
from ..core.modes import recording, switched
from ..core.overridables import holds
from ..core.reading import as_floats
from ..core.standin import Array
from ..engine.graph import Leaf
from ..engine.value import Value

State = dict[str, Any]
Params = Iterable[Value] | Iterable[dict[str, Any]]


class _Cache:
    """Holds native code, so a pickle or a copy of it starts empty.

    Its id stands for the optimizer, since the copy that `jit` traces with shares it.
    """

    step: Any = None
    fit_steps: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()


class Optimizer:
    """Steps parameters along their gradients. A subclass overrides `update` and nothing else.

    `params` holds Values, or groups: dicts with "params" and any options that differ for them.

    >>> class SignDescent(mg.optim.Optimizer):
    ...     def update(self, data, grad, state, lr):
    ...         return data - lr * np.sign(grad)
    >>> w = Value(1.0)
    >>> optimizer = SignDescent([w], lr=0.25)
    >>> (w * w).backward()
    >>> optimizer.step()
    >>> w.data
    0.75
    """

    batch_size: ClassVar[int | None] = 32  # what `fit` uses unless told; None is all rows
    epochs: ClassVar[int] = 100  # likewise

    def __init__(self, params: Params, lr: float, **options: Any) -> None:
        self.defaults = {"lr": lr, **options}
        self.param_groups: list[dict[str, Any]] = []
        self._state: list[State] = []
        self._compiled = _Cache()
        items = _listed(params)
        are_groups = all(isinstance(item, dict) for item in items)
        for group in items if are_groups else [{"params": items}]:
            self.add_param_group(group)
        if not self.state:
            raise ValueError(
                "the optimizer was given an empty list of parameters: pass the Values to train "
                "(an iterator of them can be used only once)"
            )

    def update(self, data: Array, grad: Array, state: State, lr: float, **options: Any) -> Array:
        """A parameter's next numbers, as a NumPy expression.

        `state` is the parameter's own dict, empty at first, for the arrays and numbers that the
        rule wants to keep. The options of its group arrive as keywords.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has no rule: define update(self, data, grad, state, lr)"
        )

    @property
    def params(self) -> list[Value]:
        """The parameters of every group, each once."""
        return [param for group in self.param_groups for param in group["params"]]

    @property
    def state(self) -> list[State]:
        """A dict for each of `params`. After `state.clear()`, each starts empty again."""
        if not self._state:
            self._state = [{} for _ in self.params]
        return self._state

    @state.setter
    def state(self, state: list[State]) -> None:
        self._state = state

    @property
    def lr(self) -> float:
        """The learning rate of the first group. Assigning to it sets that of every group."""
        return self.param_groups[0]["lr"]

    @lr.setter
    def lr(self, lr: float) -> None:
        lr = checked_rate(lr)
        for group in self.param_groups:
            group["lr"] = lr

    def add_param_group(self, group: dict[str, Any]) -> None:
        """Train more parameters: a dict with "params" and any options that differ for them."""
        if "params" not in group:
            raise ValueError(f'a parameter group needs the key "params", but has {list(group)}')
        given = group["params"]
        params = _listed([given] if isinstance(given, Value) else given)
        for param in params:
            if not isinstance(param, Value):
                raise TypeError(
                    f"parameters must be Values, not {type(param).__name__}: wrap the numbers "
                    "in Value(...), or pass model.parameters()"
                )
            _leaf_of(param)
        params = list(dict.fromkeys(params))
        if not set(params).isdisjoint(self.params):
            raise ValueError("a parameter is in two groups, whose options may differ: keep one")
        options = self._checked({**self.defaults, **_options_of(group)})
        self.state.extend({} for _ in params)
        self.param_groups.append({"params": params, **options})
        self._compiled.step = None  # the cost of compiling it has changed
        for leaf in filter(None, map(_leaf_of, params)):
            if leaf.grad is not None and leaf.spent_by:  # used before now, so not ours to use again
                leaf.spent_by += (id(self._compiled),)

    def _checked(self, options: dict[str, Any]) -> dict[str, Any]:
        """A group's options, once they are known to suit the rule."""
        try:
            inspect.signature(self.update).bind(None, None, None, **options)
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}.update: {error}") from None
        plain = {name: _plain(option) for name, option in options.items()}
        return {**plain, "lr": checked_rate(options["lr"])}

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear the gradients. With `set_to_none=False` they count as given, and as zero."""
        for group in self.param_groups:
            for param in group["params"]:
                node = param.node
                if node is not None and node.grad is not None:
                    if set_to_none and type(node) is Leaf:
                        node.grad, node.unspent = None, False
                    else:
                        param.grad = 0.0

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that was given a gradient since the last step, or none at all.

        The gradients stay readable, but the next backward pass starts them from zero. A `closure`
        is called first, to compute the loss and its gradients, and its result is returned.
        """
        if closure is not None:
            with switched(recording, True):
                loss = closure()
            Optimizer.step(self)
            return loss
        cache = self._compiled
        if cache.step is None and self._is_ours():
            # The step turns into native code once it has run for as long as compiling would take.
            # That is judged by the operations, up to 15 or so for a parameter, and by the shapes.
            shapes = [param.shape for param in self.params]
            cache.step = hooks.piece(Optimizer._step, 15 * len(shapes), len(set(shapes)))
        return cache.step.call(self) if cache.step else self._step()

    def _step(self) -> None:
        """Work out every parameter's next numbers and state, and only then change any."""
        steps, states = [], iter(self.state)
        key, is_ours = id(self._compiled), self._is_ours()
        for group in self.param_groups:
            options = {**_options_of(group), "lr": checked_rate(group["lr"])}
            for param, state in zip(group["params"], states):
                leaf = _leaf_of(param)
                if leaf is None or (grad := leaf.gradient_for(key)) is None:
                    continue
                data, grad = numpy_float(param.snapshot()), numpy_float(grad)
                new_state = dict(state)
                if not is_ours:  # a user's rule may work in place, on what a graph is still reading
                    data, grad = copied(data), copied(grad)
                    new_state = {name: copied(entry) for name, entry in state.items()}
                new = self.update(data, grad, new_state, **options)
                if type(new) is not ndarray or new.dtype != data.dtype or new.shape != data.shape:
                    new = self._conformed(new, data)
                steps.append((param, unboxed(new), state, new_state))
        if not steps:
            raise RuntimeError(
                "no parameter has been given a gradient since the last step: check that the loss "
                "is computed from this optimizer's parameters. In a loop of your own, call "
                "backward() first, or set `p.grad = ...`"
            )
        completely(_assign, steps, key)

    def _is_ours(self) -> bool:
        """Whether the rule is a built-in one, which never works in place and can be compiled."""
        return self.update.__module__.startswith("minigrad.optim")

    def _conformed(self, new: Array, data: Array) -> Array:
        rule = f"{type(self).__name__}.update"
        if new is None or isinstance(new, Value):
            raise TypeError(f"{rule} must return the parameter's next numbers, not {new!r}")
        new = as_floats(new, data.dtype)
        if new.shape != data.shape:
            raise ValueError(f"{rule} gave shape {new.shape} for a parameter of shape {data.shape}")
        return new

    def state_dict(self) -> dict[str, Any]:
        """A copy of the options and the state, which later steps do not change."""
        groups = [
            {**_options_of(group), "params": [list(param.shape) for param in group["params"]]}
            for group in self.param_groups
        ]
        whole = {"kind": type(self).__name__, "param_groups": groups, "state": self.state}
        return copy.deepcopy(whole)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Carry on from a `state_dict`. If it does not fit, raise and change nothing."""
        saved = copy.deepcopy(state_dict)
        check_kind(self, saved, {"kind", "param_groups", "state"})
        ours = [[param.shape for param in group["params"]] for group in self.param_groups]
        theirs = [[tuple(shape) for shape in group["params"]] for group in saved["param_groups"]]
        if theirs != ours or len(saved["state"]) != len(self.state):
            raise ValueError(
                f"the optimizer's state is for groups of parameters with shapes {theirs}, but "
                f"this optimizer's have shapes {ours}"
            )
        options = [self._checked(self.defaults | _options_of(x)) for x in saved["param_groups"]]
        states = [self._fitted(state, param) for state, param in zip(saved["state"], self.params)]
        completely(self._become, options, states)

    def _become(self, options: list[dict[str, Any]], states: list[State]) -> None:
        for group, its_options in zip(self.param_groups, options):
            group.update(its_options)
        for state, new in zip(self.state, states):
            state.clear()
            state.update(new)

    def _fitted(self, state: State, param: Value) -> State:
        """A parameter's saved state, with the floats of its shape in its dtype."""
        for name, entry in state.items():
            is_array = isinstance(entry, (ndarray, np.generic))
            if is_array and entry.dtype.kind == "f" and entry.shape == param.shape:
                state[name] = entry.astype(param.dtype)
        return state

    def __repr__(self) -> str:
        groups = (
            ", ".join(f"{name}={option!r}" for name, option in _options_of(group).items())
            for group in self.param_groups
        )
        return f"{type(self).__name__}({'; '.join(groups)})"


def checked_rate(lr: Any) -> float:
    """A learning rate as a Python float, which does not widen float32."""
    if type(lr) is not float:
        if lr is None or isinstance(lr, (str, dict, Value)) or np.ndim(lr):
            raise TypeError(f"the learning rate must be a plain number, not {lr!r}")
        lr = unboxed(as_floats(lr, FLOAT64))
    elif 0 <= lr < math.inf:
        return lr
    if not holds((lr >= 0) & (lr < math.inf)):
        raise ValueError(f"the learning rate must be finite and not negative, but it is {lr}")
    return lr


def check_kind(owner: object, state_dict: dict[str, Any], keys: set[str]) -> None:
    """Refuse a state that another class wrote."""
    name = type(owner).__name__
    if set(state_dict) != keys:
        raise ValueError(f"a state of {name} has the keys {sorted(keys)}, not {list(state_dict)}")
    if state_dict["kind"] != name:
        raise ValueError(f"the state was saved from {state_dict['kind']}, but this is {name}")


def _assign(steps: list[tuple[Any, ...]], key: int) -> None:
    for param, data, state, new_state in steps:
        param.assign(data)
        param.node.spend_on(key)
        state.clear()
        state.update(new_state)


def _leaf_of(param: Value) -> Leaf | None:
    """Where the parameter's gradient arrives, or None if it is frozen."""
    node = param.node
    if node is None or type(node) is Leaf:
        return node
    raise ValueError(
        f"a parameter of shape {param.shape} is the result of an op, so a step cannot change it: "
        "make it with Value(numbers), and change it through .data"
    )


def _listed(params: Any) -> list[Any]:
    if isinstance(params, (Value, set, frozenset, dict)) or not isinstance(params, Iterable):
        raise TypeError(
            f"expected a list of parameters, not a {type(params).__name__}: pass [w, b], "
            "or model.parameters()"
        )
    return list(params)


def _options_of(group: dict[str, Any]) -> dict[str, Any]:
    return {name: option for name, option in group.items() if name != "params"}


def _plain(option: Any) -> Any:
    """The same option in Python's own numbers, since NumPy's would widen float32."""
    if type(option) in (tuple, list):
        return tuple(map(_plain, option))
    return option.item() if isinstance(option, np.generic) else option
