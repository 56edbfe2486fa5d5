"""The ops, each defined once: a forward function and its derivative, as NumPy expressions."""
# ruff: noqa: F403

from . import indexing as indexing
from .arithmetic import *
from .choice import *
from .elementwise import *
from .products import *
from .reductions import *
from .registry import FUNCTIONS
from .shapes import *

__all__ = list(FUNCTIONS)
