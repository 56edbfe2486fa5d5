"""Names that a package imports when they are first used, so that `import minigrad` is quick."""

import importlib
from typing import Any

from .advice import missing_names


def on_first_use(members: dict[str, Any], homes: dict[str, str]) -> dict[str, Any]:
    """What the package with these globals needs, to find each module's names when they are asked.

    A module that lists its own name is itself the thing to find.
    """
    home_of = {name: module for module, names in homes.items() for name in names.split()}
    public = [name for name in members if not name.startswith("_")] + list(home_of)
    missing = missing_names(members)

    def find(name: str) -> Any:
        if name not in home_of:
            for each in () if name.startswith("_") else home_of:
                find(each)  # so that the error can name the nearest
            missing(name)
        module = importlib.import_module(f"{members['__name__']}.{home_of[name]}")
        members[name] = module if name == home_of[name] else getattr(module, name)
        return members[name]

    return {"__getattr__": find, "__dir__": lambda: sorted({*members, *public}), "__all__": public}
