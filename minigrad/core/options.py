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
from collections.abc import Callable
from dataclasses import KW_ONLY, Field, InitVar, field
from inspect import Parameter
from typing import Annotated, Any, ClassVar, TypeVar, dataclass_transform, get_origin

import numpy as np

from .advice import unknown_keywords
from .arrays import holds
from .checks import whole

Class = TypeVar("Class", bound=type)
Check = Callable[[str, Any], Any]  # takes an option's name and value, and gives the value to keep


@dataclass_transform(eq_default=False, field_specifiers=(field,))
def with_options(cls: Class) -> Class:
    """Give a class the constructor that its fields describe, after those of its bases.

    `KW_ONLY`, `InitVar`, `field(init=False)` and `__post_init__` mean what they do in a dataclass.
    A class can explain a common mistake in `_refuse(args, kwargs)`, which sees the call first.
    """
    fields: dict[str, Parameter] = {}
    for base in reversed(cls.__mro__):
        fields |= vars(base).get("_declared", {})
    kind: Any = Parameter.POSITIONAL_OR_KEYWORD
    for name, hint in inspect.get_annotations(cls).items():
        default = vars(cls).get(name, Parameter.empty)
        if hint is KW_ONLY:
            kind = Parameter.KEYWORD_ONLY
        elif isinstance(default, Field):  # it takes away an option of a base
            del fields[name]
            setattr(cls, name, default.default)
        elif get_origin(hint) is not ClassVar:
            fields[name] = Parameter(name, kind, default=default, annotation=hint)
            if default is not Parameter.empty:
                delattr(cls, name)  # or it would hide a property of a base
    in_order = sorted(fields.values(), key=lambda option: option.kind)
    signature = inspect.Signature([Parameter("self", Parameter.POSITIONAL_ONLY), *in_order])

    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        if hasattr(self, "_refuse"):
            self._refuse(args, kwargs)
        if unknown := [name for name in kwargs if name not in fields]:
            raise unknown_keywords(type(self).__name__, unknown)
        try:
            given = signature.bind(self, *args, **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"{type(self).__name__}: {error}") from None
        options = {x.name: checked(x, given.get(x.name, x.default)) for x in in_order}
        passed = {x.name: options.pop(x.name) for x in in_order if type(x.annotation) is InitVar}
        vars(self).update(options)
        if hasattr(cls, "__post_init__"):
            cls.__post_init__(self, **passed)

    __init__.__module__, __init__.__qualname__ = cls.__module__, f"{cls.__qualname__}.__init__"
    __init__.__signature__ = signature  # type: ignore[attr-defined]
    cls.__init__, cls._declared = __init__, {x.name: x for x in in_order}  # type: ignore[misc, attr-defined]
    return cls


def options_of(owner: Any) -> dict[str, Any]:
    """An object's fields by name, to hand on to the function that it stands for."""
    return {name: getattr(owner, name) for name in owner._declared}


def checked(option: Parameter, value: Any) -> Any:
    """An option's value, once it has passed the check in its type, `Annotated[type, check]`."""
    hint = option.annotation.type if type(option.annotation) is InitVar else option.annotation
    return hint.__metadata__[0](option.name, value) if hasattr(hint, "__metadata__") else value


def number_in(least: float, most: float = math.inf, *, is_open: bool = False) -> Check:
    """The check for a number in a range. An open range leaves out `most` itself."""
    end = "up" if most == math.inf else f"to below {most}" if is_open else f"to {most}"

    def check(name: str, number: Any) -> Any:
        is_number = isinstance(number, (int, float, np.number))
        if not (
            is_number and holds((number >= least) & (number < most if is_open else number <= most))
        ):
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
