"""Modules that only hold other modules. A plain list or dict does that too."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

from .module import Module

Layer = Callable[..., Any]


class _Container(Module):
    """Keeps each layer as an attribute, so that its name is its key in the state dict."""

    _helpers: frozenset[str] = frozenset()  # functions that were set as attributes, not as layers

    def __setattr__(self, name: str, item: Any) -> None:
        if callable(item) and not isinstance(item, Module) and name not in self._layers():
            vars(self)["_helpers"] = self._helpers | {name}
        super().__setattr__(name, item)

    def _layers(self) -> dict[str, Layer]:
        helpers = self._helpers
        return {
            name: item
            for name, item in vars(self).items()
            if isinstance(item, Module) or (callable(item) and name not in helpers)
        }

    def _put(self, name: str, layer: Layer) -> None:
        if isinstance(layer, type):
            raise TypeError(f"{layer.__name__} is a class: make a layer with {layer.__name__}()")
        if not callable(layer):
            raise TypeError(f"expected a module or a function, not a {type(layer).__name__}")
        if hasattr(type(self), name):
            raise ValueError(
                f"{name!r} is an attribute of {type(self).__name__}: pick another name"
            )
        vars(self)[name] = layer
        if name in self._helpers:
            self._helpers -= {name}

    def __len__(self) -> int:
        return len(self._layers())


class ModuleList(_Container):
    """A list of modules that is itself a module.

    >>> blocks = mg.nn.ModuleList(mg.nn.Linear(2, 2) for _ in range(3))
    >>> len(blocks), len(blocks.parameters())
    (3, 6)
    """

    def __init__(self, modules: Iterable[Layer] = ()) -> None:
        self.extend(modules)

    def append(self, module: Layer) -> Self:
        """Add a module at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Layer]) -> Self:
        """Add modules at the end."""
        position = len(self)
        for module in modules:
            while str(position) in vars(self):  # a slice keeps the names that it had
                position += 1
            self._put(str(position), module)
        return self

    def __iter__(self) -> Iterator[Layer]:
        return iter(self._layers().values())

    def __getitem__(self, index: int | slice) -> Any:
        picked = list(self)[index]
        return ModuleList(picked) if isinstance(picked, list) else picked

    def __setitem__(self, index: int, module: Layer) -> None:
        self._put(list(self._layers())[index], module)


class Sequential(ModuleList):
    """Calls modules or functions in turn. Give them one by one, or in a dict to name them.

    >>> model = mg.nn.Sequential(mg.nn.Linear(2, 4), mg.nn.ReLU(), mg.nn.Linear(4, 1))
    >>> list(model.state_dict())
    ['0.weight', '0.bias', '2.weight', '2.bias']
    """

    def __init__(self, *layers: Any) -> None:
        is_named = len(layers) == 1 and isinstance(layers[0], Mapping)
        for name, layer in layers[0].items() if is_named else enumerate(layers):
            self._put(str(name), layer)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._layers().items())[index]))
        return super().__getitem__(index)

    def forward(self, input: Any) -> Any:
        for layer in self:
            input = layer(input)
        return input


class ModuleDict(_Container):
    """A dict of modules that is itself a module. Each is an attribute too.

    >>> mg.nn.ModuleDict({"head": mg.nn.Linear(2, 1)}).head
    Linear(weight=(1, 2), bias=(1,))  # 3 parameters
    """

    def __init__(self, modules: Mapping[str, Layer] | None = None) -> None:
        for name, module in dict(modules or {}).items():
            self._put(name, module)

    def keys(self) -> Iterable[str]:
        """The names, in the order they were added."""
        return self._layers().keys()

    def values(self) -> Iterable[Layer]:
        """The modules."""
        return self._layers().values()

    def items(self) -> Iterable[tuple[str, Layer]]:
        """Each name with its module."""
        return self._layers().items()

    def __iter__(self) -> Iterator[str]:
        return iter(self._layers())

    def __getitem__(self, name: str) -> Any:
        return self._layers()[name]

    def __setitem__(self, name: str, module: Layer) -> None:
        self._put(name, module)
