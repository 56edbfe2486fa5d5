"""The estimators pass scikit-learn's own checks, and do as well as its own nets."""

import functools
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import datasets, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

import minigrad as mg
from minigrad import nn
from minigrad.estimators import MLPClassifier, MLPRegressor

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
QUICK = {"hidden_layer_sizes": 16, "max_iter": 40, "learning_rate_init": 0.03}
IRIS = datasets.load_iris(as_frame=True)
FLOWERS, KINDS = IRIS.data, pd.Series(IRIS.target_names[IRIS.target])


@parametrize_with_checks([MLPClassifier(**QUICK)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([MLPRegressor(**QUICK), MLPRegressor(4, solver="lbfgs", max_iter=20)])
def test_scikit_learns_checks_of_a_regressor(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_defaults_are_scikit_learns_and_feature_names_are_checked(kind):
    ours, theirs = kind().get_params(), getattr(neural_network, kind.__name__)().get_params()
    assert ours.pop("module") is None and ours.items() <= theirs.items()
    check_dataframe_column_names_consistency(kind.__name__, kind(**QUICK))


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind, load, margin",
    [(MLPClassifier, datasets.load_digits, 0.01), (MLPRegressor, datasets.load_diabetes, 0.03)],
)
def test_as_accurate_as_scikit_learns(kind, load, margin):
    X, y = load(return_X_y=True)
    y = scale(y) if kind is MLPRegressor else y
    X, X_test, y, y_test = train_test_split(scale(X), y, random_state=0)
    ours, theirs = (
        np.mean([each(random_state=seed).fit(X, y).score(X_test, y_test) for seed in range(3)])
        for each in (kind, getattr(neural_network, kind.__name__))
    )
    assert ours > theirs - margin


@pytest.mark.parametrize("solver", ["adam", "sgd"])
@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_from_the_same_weights_the_losses_are_scikit_learns(kind, solver):
    X = scale(FLOWERS)
    y = KINDS if kind is MLPClassifier else X[:, :3] ** 2  # several targets
    settings = {"hidden_layer_sizes": 5, "alpha": 0.5, "solver": solver, "warm_start": True}
    ours = kind(max_iter=1, **settings).fit(X, y)
    theirs = getattr(neural_network, kind.__name__)(max_iter=1, **settings).fit(X, y)
    for layer, weight, bias in zip(ours.module_.layers, theirs.coefs_, theirs.intercepts_):
        layer.weight.data, layer.bias.data = weight.T, bias
    for model in (ours, theirs):
        model.set_params(max_iter=10).fit(X, y)
    np.testing.assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=1e-5)


@pytest.mark.parametrize("batch_size, within", [(1, 0.05), (4, 0.05), (999, 1e-9)])
def test_weights_act_as_repeated_rows_under_any_batch_size(batch_size, within):
    X, y, weights = np.zeros((20, 1)), np.arange(20) % 2.0, np.tile([1, 9], 10)
    settings = {"solver": "sgd", "batch_size": batch_size, "tol": 0, "n_iter_no_change": 99}
    weighted, repeated = (
        MLPRegressor((), max_iter=60, random_state=0, **settings).fit(*data).predict([[0]])
        for data in [(X, y, weights), (X.repeat(weights, 0), y.repeat(weights))]
    )
    assert weighted == pytest.approx(repeated, abs=within)


def test_two_classes_have_the_penalty_of_a_logistic_regression():
    X, y = scale(FLOWERS), KINDS == "virginica"
    ours = MLPClassifier((), solver="lbfgs", alpha=10, tol=1e-9).fit(X, y).predict_proba(X)
    theirs = LogisticRegression(tol=1e-9).fit(X, y, sample_weight=np.full(len(y), 0.1))
    np.testing.assert_allclose(ours, theirs.predict_proba(X), atol=1e-6)


def test_lbfgs_reaches_the_least_loss():
    X, y = datasets.load_diabetes(return_X_y=True)
    model = MLPRegressor((), solver="lbfgs", alpha=0.3, tol=1e-9).fit(X, y)
    np.testing.assert_allclose(model.predict(X), Ridge(0.3).fit(X, y).predict(X), rtol=1e-6)
    penalty = 0.3 * (model.module_.layers[0].weight.data ** 2).sum()
    assert model.loss_ == pytest.approx((((model.predict(X) - y) ** 2).sum() + penalty) / 884)
    X, y = datasets.load_digits(return_X_y=True)
    model = MLPClassifier(30, solver="lbfgs", random_state=0).fit(X[:900] / 16, y[:900])
    assert model.score(X[900:] / 16, y[900:]) > 0.88 and model.n_iter_ < 100


@pytest.mark.parametrize("settings", [{}, {"solver": "lbfgs"}, {"early_stopping": True}])
@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_rows_give_what_dense_ones_do(kind, settings):
    X = np.maximum(scale(FLOWERS), 0)
    make = functools.partial(MLPClassifier, 5, "tanh", max_iter=8, random_state=0, **settings)
    expected = make().fit(X, KINDS).predict_proba(X)
    np.testing.assert_allclose(make().fit(kind(X), KINDS).predict_proba(kind(X)), expected, 1e-4)


def test_a_grid_search_over_a_pipeline_with_text_labels_pickles():
    pipeline = make_pipeline(StandardScaler(), MLPClassifier(**QUICK, random_state=0))
    search = GridSearchCV(pipeline, {"mlpclassifier__alpha": [1e-4, 1e3]}, cv=2).fit(FLOWERS, KINDS)
    assert search.best_params_ == {"mlpclassifier__alpha": 1e-4}
    assert np.mean(pickle.loads(pickle.dumps(search)).predict(FLOWERS) == KINDS) > 0.95


def normed(features, outputs):
    layers = nn.Linear(features, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, outputs)
    return nn.Sequential(*layers)


def test_a_module_of_ones_own_is_copied_and_predicts_in_eval_mode():
    net = normed(4, 3)
    before = net.state_dict()
    for module in (net, normed):  # 150 rows in batches of 149 leave a lone one
        model = MLPClassifier(module=module, batch_size=149, **QUICK, random_state=0)
        assert model.fit(FLOWERS, KINDS).score(FLOWERS, KINDS) > 0.9
        np.testing.assert_array_equal(model.predict_proba(FLOWERS), model.predict_proba(FLOWERS))
    np.testing.assert_equal(net.state_dict(), before)


def test_a_long_fit_compiles_and_leaves_the_random_state_alone():
    words = mg.random.stream.get().words
    model = MLPClassifier(8, batch_size=10, max_iter=80, random_state=0).fit(FLOWERS, KINDS)
    assert model.result_.compiled and mg.random.stream.get().words is words


def test_stopping():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        MLPClassifier(max_iter=2).fit(FLOWERS, KINDS)
    assert MLPClassifier(tol=10, n_iter_no_change=3).fit(FLOWERS, KINDS).n_iter_ == 5
    X, noise = np.random.default_rng(0).normal(size=(2, 100, 5))
    model = MLPRegressor(early_stopping=True, learning_rate_init=0.01, random_state=0).fit(X, noise)
    assert model.n_iter_ == np.argmin(model.result_.validation_losses) + 12


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"activation": "gelu"}, "logistic"),
        ({"solver": "newton"}, "adam"),
        ({"hidden_layer_sizes": (4, 0)}, "hidden_layer_sizes"),
        ({"alpha": -1}, "alpha"),
        ({"batch_size": "all"}, "batch_size"),
        ({"module": nn.Linear(4, 5)}, r"3 outputs.*\(5,\)"),
        ({"module": "mlp"}, "nn.Module"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        MLPClassifier(**settings).fit(FLOWERS, KINDS)
