"""`Module`: a function with parameters, which it finds among its attributes."""

import copy
import textwrap
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.advice import OF_A_MODULE, explain_missing
from ..core.arrays import unboxed
from ..core.interrupts import completely
from ..core.modes import switched
from ..core.reading import as_array, as_floats
from ..core.standin import StandIn
from ..core.trees import children
from ..engine.graph import Leaf, Node
from ..engine.value import Value
from .common import parameter

on_call: ContextVar[Any] = ContextVar("on_call", default=None)  # how `fit` finds the modules
_above: ContextVar[tuple[int, ...]] = ContextVar("above", default=())  # the modules being visited
_PLAIN = {type(None), bool, int, float, str}  # these hold no parameters


class Mismatch(NamedTuple):
    """The keys that `load_state_dict(..., strict=False)` passed over."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class _Member(NamedTuple):
    name: str
    item: Any
    role: str  # "module", "parameter", "buffer", "transient" (not saved) or "result" (of an op)


class Hook:
    """What `register_forward_hook` gives. Call `remove()`, or use it in a `with` block."""

    def __init__(self, module: Any = None, function: Any = None, with_kwargs: bool = False) -> None:
        self.module, self.function, self.with_kwargs = module, function, with_kwargs

    def remove(self, *_: Any) -> None:
        """Stop calling the function, for copies of the module too."""
        module, self.module, self.function = self.module, None, None
        if module is not None:  # with no hook left it is as it was, so compiled code fits it again
            others = tuple(hook for hook in vars(module).pop("_hooks", ()) if hook is not self)
            vars(module).update({"_hooks": others} if others else {})

    __exit__ = remove

    def __enter__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> "Hook":
        if id(getattr(self.function, "__self__", self)) not in memo:
            return self
        # A method of a module that is being copied must use the copy's parameters.
        return Hook(memo.get(id(self.module)), copy.deepcopy(self.function, memo), self.with_kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Hook, ()  # a pickle leaves the function out, as a checkpoint does


class Module:
    """The base of layers and models. A subclass sets attributes and defines `forward`.

    Values and Modules are found in attributes, and in lists, tuples and dicts at any depth. A Value
    that an op made, such as an output that is kept, is no parameter.

    >>> class Line(mg.nn.Module):
    ...     def __init__(self):
    ...         self.slope, self.intercept = Value(2.0), Value(1.0)
    ...     def forward(self, x):
    ...         return self.slope * x + self.intercept
    >>> Line()(3.0).data
    7.0
    >>> list(Line().state_dict())
    ['slope', 'intercept']
    """

    training = True
    _buffers: Mapping[str, bool] = {}  # which attributes are buffers, and whether each is saved
    _hooks: tuple[Hook, ...] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """There is nothing to set up, so a subclass need not call this."""
        if args or kwargs:
            raise TypeError(
                f"{type(self).__name__} takes no arguments. No layer works in place, so leave out "
                "PyTorch's `inplace`; to apply a layer, make it first: layer()(x)"
            )
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if listener := on_call.get():
            listener(self)
        output = self.forward(*args, **kwargs)  # type: ignore[attr-defined]
        for hook in self._hooks:
            if hook.function is not None:
                given = (args, kwargs) if hook.with_kwargs else (args,)
                replacement = hook.function(self, *given, output)
                output = output if replacement is None else replacement
        return output

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args, output)` after each call. Its result, if any, is the new output.

        >>> layer = mg.nn.ReLU()
        >>> handle = layer.register_forward_hook(lambda module, args, output: output + 1)
        >>> layer(Value(2.0)).data
        3.0
        >>> handle.remove()
        """
        if not callable(hook):
            raise TypeError(f"a hook is a function of (module, args, output), not {hook!r}")
        new = Hook(self, hook, with_kwargs)
        vars(self)["_hooks"] = (new, *self._hooks) if prepend else (*self._hooks, new)
        return new

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Keep numbers that are saved with the model but not trained.

        Floats become a constant Value, to change through `.data`. Integers and booleans, such as
        indices and masks, stay a NumPy array.
        """
        if tensor is not None:
            array = numbers_of(tensor)
            tensor = Value(array, requires_grad=False) if array.dtype.kind == "f" else array
        self._buffers = {**self._buffers, name: persistent}
        setattr(self, name, tensor)

    def _own_members(self) -> Iterator[_Member]:
        for name, item in vars(self).items():
            if name in self._buffers and item is not None:
                yield _Member(name, item, "buffer" if self._buffers[name] else "transient")
            elif type(item) not in _PLAIN:
                yield from _found_in(item, name, ())

    def _members(self, prefix: str = "", above: tuple[int, ...] = ()) -> Iterator[_Member]:
        """Everything in the tree under each name that it has, this module's own Values first."""
        above = (*above, id(self))
        members = [_Member(prefix + name, item, role) for name, item, role in self._own_members()]
        yield from (member for member in members if member.role != "module")
        for member in members:
            if member.role == "module" and id(member.item) not in above:  # not a link back up
                yield member
                yield from member.item._members(member.name + ".", above)

    def named_parameters(self) -> list[tuple[str, Value]]:
        """Each parameter once, frozen ones too, with a name such as "layers.0.weight"."""
        members = list(self._members())
        named = _distinct(members, "parameter")
        for name, result in _distinct(members, "result"):
            leaf = result.node and _only_source(result.node)
            if leaf and not any(param.node is leaf for _, param in named):
                warnings.warn(
                    f"{name!r} is the result of an op, so it is not trained or saved: for a "
                    "parameter, write Value(array * scale) and not Value(array) * scale. To keep "
                    "a result, .detach() it",
                    stacklevel=3,
                )
        return named

    def named_buffers(self) -> list[tuple[str, Any]]:
        """Each buffer once, with its name."""
        return _distinct(self._members(), "buffer", "transient")

    def named_modules(self) -> list[tuple[str, "Module"]]:
        """This module, named "", and each one under it."""
        return [("", self), *_distinct(self._members(), "module")]

    def named_children(self) -> list[tuple[str, "Module"]]:
        """The modules directly under this one, with their names."""
        return _distinct(self._own_members(), "module")

    def parameters(self) -> list[Value]:
        """Each parameter once, frozen ones too."""
        return [param for _, param in self.named_parameters()]

    def buffers(self) -> list[Any]:
        """Each buffer once."""
        return [buffer for _, buffer in self.named_buffers()]

    def modules(self) -> list["Module"]:
        """This module and each one under it."""
        return [module for _, module in self.named_modules()]

    def children(self) -> list["Module"]:
        """The modules directly under this one."""
        return [child for _, child in self.named_children()]

    def _visit_children(self, visit: Callable[[str, "Module"], Any]) -> None:
        """Call `visit(name, child)` on each child, bar one that links back to a module above.

        `train` and `state_dict` go one level at a time, so that a child can override them.
        """
        with switched(_above, (*_above.get(), id(self))):
            for name, item, role in list(self._own_members()):
                if role == "module" and id(item) not in _above.get():
                    visit(name, item)

    def apply(self, function: Callable[["Module"], Any]) -> Self:
        """Call a function on each child's modules in turn, and then on this one."""
        distinct = dict(self.named_children())
        self._visit_children(lambda name, child: name in distinct and child.apply(function))
        function(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout and batch statistics on or off, here and in every module below."""
        self.training = bool(mode)
        self._visit_children(lambda _, child: child.train(mode))
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter with False, or thaw them with True."""
        for param in self.parameters():
            param.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient, as `Optimizer.zero_grad` does."""
        for param in self.parameters():
            if param.node is not None and param.node.grad is not None:
                param.grad = None if set_to_none else 0.0

    def double(self) -> Self:
        """Turn the parameters, their gradients and the buffers of floats into float64."""
        return self._converted(np.float64)

    def float(self) -> Self:
        """Turn the parameters, their gradients and the buffers of floats into float32."""
        return self._converted(np.float32)

    def _converted(self, dtype: Any) -> Self:
        constants = [pair for pair in _distinct(self._members(), "result") if not pair[1].node]
        for name, item in self.named_parameters() + self.named_buffers() + constants:
            if isinstance(item, Value) and not name.endswith("num_batches_tracked"):  # a count
                item.assign(unboxed(as_floats(item.snapshot(), dtype)))
                if item.node and item.node.grad is not None:
                    item.node.grad = unboxed(as_floats(item.node.grad, dtype))
        return self

    def _saved(self) -> dict[str, Any]:
        saved: dict[str, Any] = {}
        for name, item, role in self._members():
            if role in ("parameter", "buffer") and saved.setdefault(name, item) is not item:
                raise ValueError(f"two parameters or buffers are named {name!r}: rename one")
        return saved

    def state_dict(self) -> dict[str, np.ndarray]:
        """A copy of each parameter and buffer by name, which training does not change."""
        if not _above.get():
            self._saved()  # raises if two have one name
        own = (member for member in self._own_members() if member.role in ("parameter", "buffer"))
        state = {name: numbers_of(item) for name, item, _ in own}
        self._visit_children(
            lambda name, child: state.update(
                {f"{name}.{key}": numbers for key, numbers in child.state_dict().items()}
            )
        )
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Mismatch:
        """Copy in the numbers of a `state_dict`. If they do not fit, raise and change nothing.

        With `strict=False`, missing and extra keys are returned and are no error. Tied weights
        need only one of their keys.
        """
        ours = self._saved()
        given = {id(item) for name, item in ours.items() if name in state_dict}
        missing = [name for name, item in ours.items() if id(item) not in given]
        # Checkpoints of version 1 may hold constants that an op made, which must still open.
        for name, item, role in self._members():
            if role == "result" and name in state_dict and not item.requires_grad:
                ours[name] = item
        extra = [name for name in state_dict if name not in ours]
        faults = [f"missing keys {missing}"] if strict and missing else []
        faults += [f"unexpected keys {extra}"] if strict and extra else []
        loaded: dict[int, tuple[str, np.ndarray]] = {}
        for name, item in ours.items():
            if name not in state_dict:
                continue
            try:
                array = numbers_of(state_dict[name]).astype(item.dtype)
            except (TypeError, ValueError) as error:
                faults.append(f"{name!r}: {error}")
                continue
            tied_name, tied = loaded.setdefault(id(item), (name, array))
            if array.shape != item.shape:
                faults.append(f"{name!r} has shape {array.shape}, but the model's is {item.shape}")
            elif tied is not array and not np.array_equal(tied, array, equal_nan=True):
                faults.append(f"{name!r} and {tied_name!r} differ, but are tied in the model")
        if faults:
            raise ValueError(f"the state does not fit {type(self).__name__}: {'; '.join(faults)}")
        completely(_fill, [(ours[name], array) for name, array in loaded.values()])
        return Mismatch(missing, extra)

    def __repr__(self) -> str:
        params = self.parameters()
        total = sum(param.size for param in params)
        frozen = sum(param.size for param in params if not getattr(param, "requires_grad", True))
        count = f"  # {total:,} parameter{'s' * (total != 1)}" if total else ""
        return self._outline(()) + count + (f", {frozen:,} frozen" if frozen else "")

    def _outline(self, above: tuple[int, ...]) -> str:
        above = (*above, id(self))
        members = list(self._own_members())
        parts = [f"{m.name}={m.item.shape}" for m in members if m.role not in ("module", "result")]
        parts += [
            f"{name}={getattr(item, '__name__', None) or repr(item)}"
            for name, item in vars(self).items()
            if _is_setting(item) and name != "training" and not name.startswith("_")
        ]
        children = [
            f"{name}={item._outline(above)}"
            for name, item, role in members
            if role == "module" and id(item) not in above
        ]
        if not children:
            return f"{type(self).__name__}({', '.join(parts)})"
        body = textwrap.indent(",\n".join(children + parts), "  ")
        return f"{type(self).__name__}(\n{body},\n)"


explain_missing(Module, OF_A_MODULE)


def Parameter(data: Any, requires_grad: bool = True) -> Value:
    """A Value, under PyTorch's name. Any new Value that a module holds is a parameter.

    >>> mg.nn.Parameter(np.zeros(3, np.float32)).shape
    (3,)
    """
    numbers = as_floats(numbers_of(data))
    param = parameter(numbers, numbers.dtype)
    param.requires_grad = requires_grad
    return param


def _fill(pairs: list[tuple[Any, np.ndarray]]) -> None:
    for item, array in pairs:
        if isinstance(item, Value):
            item.assign(unboxed(array))
        else:
            item[...] = array


def _found_in(item: Any, name: str, above: tuple[int, ...]) -> Iterator[_Member]:
    """The modules and parameters in an attribute, looking inside containers."""
    if isinstance(item, Module):
        yield _Member(name, item, "module")
    elif isinstance(item, StandIn) and hasattr(item, "in_a_layer"):  # under `grad` or `vmap` too
        yield _Member(name, item, "parameter")
    elif isinstance(item, Value):
        yield _Member(name, item, "parameter" if item.is_declared else "result")
    elif isinstance(item, (set, frozenset)):
        if any(isinstance(entry, (Module, Value)) for entry in item):
            raise TypeError(f"{name!r} is a set, which has no order to save it by: use a list")
    elif (identity := id(item)) not in above:
        if isinstance(item, deque) or (type(item) is np.ndarray and item.dtype == object):
            item = item.tolist() if type(item) is np.ndarray else list(item)
        for key, entry in (item if isinstance(item, Mapping) else children(item) or {}).items():
            if type(entry) not in _PLAIN:  # so that a long history costs little
                yield from _found_in(entry, f"{name}.{key}", (*above, identity))


def _only_source(node: Any) -> Node | None:
    """The one leaf that a result comes from, if all else in it is constant.

    That is so of `Value(array) * 0.1`, which was meant as a parameter, and seldom of a kept output.
    """
    while node.op:
        node, *others = {parent for parent in node.parents if parent}
        if others:
            return None
    return node if type(node) is Leaf else None


def _distinct(members: Iterable[_Member], *roles: str) -> list[tuple[str, Any]]:
    first: dict[int, tuple[str, Any]] = {}
    for name, item, role in members:
        if role in roles:
            first.setdefault(id(item), (name, item))
    return list(first.values())


def numbers_of(item: Any) -> np.ndarray:
    """A copy of a Value's numbers, or of an array."""
    return np.array(as_array(item.snapshot() if isinstance(item, Value) else item), order="C")


def _is_setting(item: Any) -> bool:
    if type(item) is tuple:
        return all(map(_is_setting, item))
    is_function = callable(item) and hasattr(item, "__name__")
    return is_function or type(item) in (bool, int, float) or (type(item) is str and len(item) < 30)
