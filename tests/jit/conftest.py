import pytest


@pytest.fixture(autouse=True)
def _every_fit_meets_the_compiler(short_fits_compile):
    """These tests are about the compiler, however short their runs."""
