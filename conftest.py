"""Set-up shared by the tests and the docstring examples."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg

settings.register_profile(
    "quick",
    max_examples=25,
    derandomize=True,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _seeded_with_usual_names(doctest_namespace):
    mg.seed(0)
    doctest_namespace.update(np=np, mg=mg, Value=mg.Value)
