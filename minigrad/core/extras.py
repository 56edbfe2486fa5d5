"""Importing the packages of an extra, on first use."""

import importlib
from typing import Any

_PACKAGES = {"viz": 'matplotlib "pygraphviz>=2" sympy', "onnx": "onnx onnxruntime"}


def require(module: str, extra: str = "viz") -> Any:
    """The module, or an error that says how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"this needs {error.name}, from minigrad's `{extra}` extra. Run `pip install "
            f'{_PACKAGES[extra]}`, or `pip install ".[{extra}]"` in a checkout of minigrad.',
            name=error.name,
        ) from error
