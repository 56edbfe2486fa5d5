"""`gradcheck`: compares derivatives with finite differences.

check.py        `gradcheck` itself, and what it reports
subject.py      the function under test, as a map from float64 numbers to a vector
differences.py  the slopes that finite differences give, and how far to trust them
"""

from .check import GradcheckError, KinkWarning, gradcheck

__all__ = ["GradcheckError", "KinkWarning", "gradcheck"]
