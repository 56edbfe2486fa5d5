"""The ops, each defined once: a forward function and its derivative, as NumPy expressions."""
# ruff: noqa: F403

from typing import TYPE_CHECKING

from . import linalg as linalg
from . import registry
from .arithmetic import *
from .choice import *
from .contraction import *
from .elementwise import *
from .factors import *
from .indexing import *
from .joining import *
from .least_squares import *
from .linalg import *
from .matrices import *
from .products import *
from .reductions import *
from .rounding import *
from .scans import *
from .shapes import *
from .signals import *
from .statistics import *
from .trigonometry import *

if not TYPE_CHECKING:  # a type checker follows the imports above
    __all__ = [*registry.FUNCTIONS, "linalg"]
