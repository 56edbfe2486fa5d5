"""Importing the packages of the `viz` extra, on first use."""

import importlib
from typing import Any


def require(module: str) -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, from minigrad's `viz` extra. Run "
            '`pip install matplotlib "pygraphviz>=2" sympy`, or `pip install ".[viz]"` in a '
            "checkout of minigrad.",
            name=error.name,
        ) from error
