"""When a default `fit` finds compiling worth its cost."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import nn, optim


def fitted(model, epochs, **options):
    """Whether a fit with a new optimizer and a new function compiled."""
    x, optimizer = np.linspace(-1, 1, 16, dtype=np.float32)[:, None], optim.Adam(model.parameters())
    mg.fit(lambda: ((model(x) - np.sin(3 * x)) ** 2).mean(), optimizer, epochs=epochs, **options)
    return optimizer._compiled.fit_steps.on_all_rows.compiles > 0


def test_fits_of_one_model_pay_together_and_no_other_changes_their_digits():
    model = nn.MLP([1, 8, 1], activation=mg.tanh)
    start, ends = model.state_dict(), []
    for _ in range(2):
        model.load_state_dict(start)
        compiled = [fitted(model, 300, tol=1e-30) for _ in range(8)]
        assert not compiled[0] and compiled[-1] and not fitted(model, 5)
        ends.append(model.state_dict())
    np.testing.assert_equal(*ends)


@pytest.mark.slow
def test_the_fits_of_a_search_compile_alike_and_share_their_kernels(monkeypatch):
    from minigrad.compiler.native import machine
    from minigrad.estimators import MLPClassifier

    X = np.random.default_rng(0).normal(size=(379, 30))

    def curve():
        model = MLPClassifier((16,), random_state=0).fit(X, X[:, 0] > 0)
        return model.loss_curve_

    with pytest.warns(match="had not settled"):
        before, first = list(machine._recent), curve()
        assert list(machine._recent) != before
        monkeypatch.setattr(machine, "Library", None)  # so that nothing more can be compiled
        assert curve() == first
