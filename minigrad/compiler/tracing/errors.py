"""The errors for code that cannot be compiled, or not into a kernel."""


class TraceError(RuntimeError):
    """A function does something that compiled code could not repeat faithfully.

    >>> mg.jit(lambda x: x if x.sum() > 0 else -x)(np.ones(2))
    Traceback (most recent call last):
    minigrad.TraceError: ...where(condition, a, b)...
    """

    __module__ = "minigrad"


class NoKernel(Exception):
    """This call has no translation, so compiled code must ask NumPy."""
