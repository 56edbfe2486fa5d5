"""SciPy's functions with derivatives, under SciPy's names. SciPy itself loads on first use."""

from . import linalg, special, stats

__all__ = ["linalg", "special", "stats"]
