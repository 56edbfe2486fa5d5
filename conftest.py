"""Set-up shared by the tests and the docstring examples."""

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import minigrad as mg
from minigrad.training.payoff import Costs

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


@pytest.fixture
def short_fits_compile(monkeypatch):
    """For tests of what a default `fit` does once it has chosen to compile."""
    monkeypatch.setattr(Costs, "steps_to_wait", lambda *args: 0)
