"""Options that are declared once, as fields, and the checks that a field's type can carry.

    @with_options
    class Dropout(Module):
        p: Share = 0.5

gives `Dropout(p=0.5)`, which refuses a `p` that is not from 0 to 1, and keeps it as `self.p`.
Editors and mypy read the fields as a dataclass's. `@dataclass` itself compiles source for each
class, which over all the layers and optimizers would make the import far slower.
"""

import inspect
import math
import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, Field, InitVar, field
from functools import cached_property
from inspect import Parameter
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform, get_origin

import numpy as np

from .advice import unknown_keywords
from .checks import whole
from .overridables import holds

Class = TypeVar("Class", bound=type)
Check = Callable[[str, Any], Any]  # takes an option's name and value, and gives the value to keep


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def with_options(cls: Class) -> Class:
    """Give a class the constructor that its fields describe, after those of its bases.

    `KW_ONLY`, `InitVar`, `field(init=False)` and `__post_init__` mean what they do in a dataclass.
    A class can explain a common mistake in `_refuse(args, kwargs)`, which sees the call first. If
    it sets `_keeps_options = False`, every field goes to `__post_init__`, as an `InitVar` does.
    """
    fields = Fields(cls)

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        fields(self, *args, **kwargs)

    __init__.__module__, __init__.__qualname__ = cls.__module__, f"{cls.__qualname__}.__init__"
    __init__.__wrapped__ = fields  # type: ignore[attr-defined]  # where `inspect` and `help` look
    cls.__init__, cls._declared = __init__, fields  # type: ignore[misc, attr-defined]
    return cls


class Fields:
    """A class's fields, and the constructor made from them. Both are worked out at first use."""

    def __init__(self, cls: type) -> None:
        hints, members = inspect.get_annotations(cls), dict(vars(cls))
        self.cls = cls
        self.hints = {name: x for name, x in hints.items() if get_origin(x) is not ClassVar}
        self.defaults = {name: members[name] for name in self.hints if name in members}
        for name in self.defaults:
            delattr(cls, name)  # or an optimizer's default `lr` would hide its property

    @cached_property
    def options(self) -> dict[str, Parameter]:
        """Each field, in the order of the signature. One that is declared again keeps its place."""
        found = {}
        for base in reversed(self.cls.__mro__):
            kind: Any = Parameter.POSITIONAL_OR_KEYWORD
            own: Any = vars(base).get("_declared")
            for name, hint in own.hints.items() if own else ():
                if hint is KW_ONLY:
                    kind = Parameter.KEYWORD_ONLY
                else:
                    default = own.defaults.get(name, Parameter.empty)
                    found[name] = Parameter(name, kind, default=default, annotation=hint)
        return {option.name: option for option in sorted(found.values(), key=lambda x: x.kind)}

    @cached_property
    def __signature__(self) -> inspect.Signature:
        taken = [x for x in self.options.values() if not isinstance(x.default, Field)]
        shown = [x.replace(annotation=_bare(x.annotation)) for x in taken]
        return inspect.Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *shown])

    def __call__(self, owner: Any, /, *args: Any, **kwargs: Any) -> None:
        if hasattr(owner, "_refuse"):
            owner._refuse(args, kwargs)
        if unknown := [name for name in kwargs if name not in self.__signature__.parameters]:
            raise unknown_keywords(type(owner).__name__, unknown)
        try:
            given = self.__signature__.bind(owner, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{type(owner).__name__}: {error}") from None
        passed_on, keeps = {}, getattr(owner, "_keeps_options", True)
        for name, option in self.options.items():
            default = option.default.default if type(option.default) is Field else option.default
            value = self.checked(name, given.get(name, default))
            if keeps and type(option.annotation) is not InitVar:
                setattr(owner, name, value)
            else:
                passed_on[name] = value
        if hasattr(self.cls, "__post_init__"):
            self.cls.__post_init__(owner, **passed_on)

    def checked(self, name: str, value: Any) -> Any:
        """An option's value, once it has passed any check in its type, `Annotated[type, check]`."""
        for check in getattr(self.options[name].annotation, "__metadata__", ()):
            value = check(name, value)
        return value


def _bare(hint: Any) -> Any:
    """A field's type, without the `Annotated` or `InitVar` round it."""
    return hint.__origin__ if get_origin(hint) is Annotated else getattr(hint, "type", hint)


def options_of(owner: Any) -> dict[str, Any]:
    """An object's fields by name, to hand on to the function that it stands for."""
    return {name: getattr(owner, name) for name in owner._declared.options}


def number_in(least: float, most: float = math.inf, *, is_open: bool = False) -> Check:
    """The check for a number in a range. An open range leaves out `most` itself."""
    end = "up" if most == math.inf else f"to below {most}" if is_open else f"to {most}"
    below = operator.lt if is_open else operator.le

    def check(name: str, number: Any) -> Any:
        # True is a flag that was given in the wrong place, where False may well mean 0.
        is_number = isinstance(number, (int, float, np.number)) and number is not True
        if not (is_number and holds((number >= least) & below(number, most))):
            raise ValueError(f"{name} must be a number from {least} {end}, not {number!r}")
        return number.item() if isinstance(number, np.generic) else number

    return check


def one_of(*choices: str) -> Check:
    """The check for an option that is one of a few words."""

    def check(name: str, choice: Any) -> Any:
        if choice not in choices:
            raise ValueError(f"{name} must be one of {list(choices)}, not {choice!r}")
        return choice

    return check


fraction, not_negative = number_in(0, 1), number_in(0, is_open=True)
Count = Annotated[int, whole]
Share = Annotated[float, fraction]
NotNegative = Annotated[float, not_negative]
