"""SciPy's functions with derivatives, under SciPy's names. SciPy itself loads on first use."""

from . import integrate, linalg, optimize, special, stats

__all__ = ["integrate", "linalg", "optimize", "special", "stats"]
