"""scikit-learn estimators: a net for a table of data, in one line. They are a layer over `fit`."""

import copy
import math
import sys
import warnings
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.model_selection import train_test_split
    from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "minigrad.estimators needs scikit-learn 1.6 or later, from minigrad's `sklearn` extra. "
        'Run `pip install "scikit-learn>=1.6"`.'
    ) from error

from . import nn, ops, optim, random, training
from .core.checks import whole
from .core.modes import no_grad, switched
from .core.standin import Array
from .engine.value import Value
from .nn import functional as F

__all__ = ["MLPClassifier", "MLPRegressor"]

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "logistic": nn.Sigmoid, "identity": nn.Identity}
_FEATURES: dict[str, Any] = {"dtype": (np.float64, np.float32), "accept_sparse": "csr"}
_DENSE_ROWS = 1024  # of a sparse matrix at once, for a module that needs an array


@dataclass(repr=False, eq=False)  # for the constructor, whose signature scikit-learn reads
class _MLP(BaseEstimator):
    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    solver: str = "adam"
    alpha: float = 1e-4
    batch_size: int | str = "auto"
    learning_rate_init: float = 1e-3
    max_iter: int = 200
    random_state: Any = None
    tol: float = 1e-4
    verbose: bool = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: int = 10
    module: Any = None

    def _read(self, X: Any, y: Any, is_new: bool) -> tuple[np.ndarray, np.ndarray, int]:
        """The features, the targets as numbers, and how many outputs the net needs."""
        raise NotImplementedError

    @staticmethod
    def _losses(outputs: Array, y: Array) -> Array:
        """The loss of each row, or of each of its targets."""
        raise NotImplementedError

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows of `X`, an array, a frame or a sparse matrix."""
        check_scalar(self.alpha, "alpha", Real, min_val=0)
        check_scalar(self.tol, "tol", Real, min_val=0)
        check_scalar(self.learning_rate_init, "learning_rate_init", Real, min_val=math.ulp(0))
        whole("max_iter", self.max_iter), whole("n_iter_no_change", self.n_iter_no_change)
        is_new = not (self.warm_start and hasattr(self, "module_"))
        X, y, outputs = self._read(X, y, is_new)
        weights = _weights(sample_weight, X)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        with switched(random.stream, random.Stream(None)):  # which leaves the user's draws alone
            random.seed(seed)
            net = self._new_net(X, outputs) if is_new else self.module_
            with no_grad():
                shape = self._forward(net.eval(), X[:2]).shape[1:]
            if shape != (outputs,) and (shape or outputs > 1):
                raise ValueError(
                    f"the module must give {outputs} outputs for each row, but gives shape {shape}"
                )
            optimizer = self._optimizer(net.parameters())
            data = [column[weights > 0] for column in (X, y, weights)]
            result = self._train(net.train(), optimizer, data, seed)
        self.module_: Any = net.eval()
        self.loss_curve_: list[float] = [*([] if is_new else self.loss_curve_), *result.losses]
        self.result_, self.n_iter_, self.loss_ = result, result.epochs, result.losses[-1]
        if isinstance(optimizer, optim.LBFGS):  # one step may gain much, so take the last too
            self.loss_ = optimizer._history["level"]
        if result.reason.startswith("ran out"):
            problem = f"the loss had not settled after max_iter={self.max_iter} epochs: raise it"
            warnings.warn(f"{problem}, or scale the data", ConvergenceWarning, stacklevel=2)
        return self

    def _new_net(self, X: np.ndarray, outputs: int) -> Any:
        if self.module is not None:
            is_made = isinstance(self.module, nn.Module) or not callable(self.module)
            net = copy.deepcopy(self.module) if is_made else self.module(X.shape[1], outputs)
            if not isinstance(net, nn.Module):
                raise TypeError(
                    "module must be an nn.Module, or a function of (features, outputs) that "
                    f"makes one, not {self.module!r}"
                )
            return net
        if self.activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be in {list(_ACTIVATIONS)}, not {self.activation!r}")
        widths = [
            whole("hidden_layer_sizes", n) for n in np.ravel(self.hidden_layer_sizes).tolist()
        ]
        net = nn.MLP([X.shape[1], *widths, outputs], _ACTIVATIONS[self.activation], dtype=X.dtype)
        for layer in net.layers:  # as scikit-learn starts them (Glorot and Bengio, 2010)
            bound = math.sqrt((2 if self.activation == "logistic" else 6) / sum(layer.weight.shape))
            for param in layer.parameters():
                nn.init.uniform_(param, -bound, bound)
        return net

    def _optimizer(self, params: list[Value]) -> optim.Optimizer:
        rate = self.learning_rate_init
        if self.solver == "adam":
            return optim.Adam(params, rate, (self.beta_1, self.beta_2), self.epsilon)
        if self.solver == "sgd":
            nesterov = bool(self.nesterovs_momentum and self.momentum)
            return optim.SGD(params, rate, self.momentum, nesterov=nesterov)
        if self.solver == "lbfgs":
            return optim.LBFGS(params)
        raise ValueError(f'solver must be "adam", "sgd" or "lbfgs", not {self.solver!r}')

    def _forward(self, net: Any, x: Any) -> Value:
        """The net's outputs. Sparse rows stay sparse through the first of our own layers."""
        if not issparse(x):
            return net(x)
        if self.module is not None:
            return net(x.toarray())
        first, *others = net.layers
        outputs = x @ first.weight.T + first.bias
        for layer in others:
            outputs = layer(net.activation(outputs))
        return outputs

    def _loss(self, net: nn.Module, X: Any, weights: np.ndarray, size: int) -> Any:
        """The loss of a batch, as if each row came as often as its weight says."""
        matrices = [param for param in net.parameters() if param.ndim > 1]
        # Two logits share the work of scikit-learn's one, with half its weights each.
        shares = [1.0] * len(matrices)
        if self.module is None and len(getattr(self, "classes_", ())) == 2:
            shares[-1] = 2.0
        mean_weight, is_sparse = float(weights.mean()), issparse(X)
        # The penalty is shared among the rows that a batch of the repeated data would have.
        alpha = float(self.alpha) * min(size, len(weights)) / min(size, float(weights.sum()))
        # As a Value it is an input of compiled code, so a search over `alpha` needs one program.
        half = Value(alpha / 2, dtype=X.dtype, requires_grad=False)

        def loss(x: Array, y: Array, weights: Array) -> Value:
            each = self._losses(self._forward(net, X[x] if is_sparse else x), y)
            total = (each.reshape(len(y), -1).sum(axis=1) * weights).sum() / mean_weight
            if each.size > len(y) and self.solver != "lbfgs":
                # scikit-learn descends the sum over the targets, and reports their mean.
                total = total - total.detach() * (1 - len(y) / each.size)
            if alpha and (net.training or self.solver == "lbfgs"):
                total = total + half * sum(n * (w * w).sum() for n, w in zip(shares, matrices))
            return total / len(y)

        return loss

    def _train(self, net: nn.Module, optimizer: optim.Optimizer, data: list[Any], seed: int) -> Any:
        X, held_out = data[0], None
        if issparse(X):  # `fit` cuts arrays into batches, so it is given the numbers of the rows
            data[0] = np.arange(X.shape[0])
        size = 200 if self.batch_size == "auto" else whole("batch_size", self.batch_size)
        if isinstance(optimizer, optim.LBFGS):
            net.eval()  # it needs the same loss at the same weights, so dropout is off
            size = sys.maxsize
        elif self.early_stopping:
            strata = data[1] if is_classifier(self) else None
            parts = train_test_split(
                *data, test_size=self.validation_fraction, random_state=seed, stratify=strata
            )
            data, held_out = parts[::2], parts[1::2]
        best, idle = math.inf, 0

        def has_settled(epoch: int, level: float) -> bool:
            nonlocal best, idle
            if isinstance(optimizer, optim.LBFGS):
                return optimizer._history["steepest"] <= self.tol
            best, idle = min(best, level), idle + 1 if level > best - self.tol else 0
            return idle > self.n_iter_no_change

        with warnings.catch_warnings():
            # A net has kinks and idle weights, so only a prediction can say if it is good.
            warnings.filterwarnings("ignore", "stalled|stopped:", training.ConvergenceWarning)
            return training.fit(
                self._loss(net, X, data[2], size),
                optimizer,
                data,
                epochs=self.max_iter,
                batch_size=size,
                drop_last=self.module is not None and len(data[1]) % size == 1,  # for batch norm
                callback=None if held_out else has_settled,
                validation=held_out,
                patience=self.n_iter_no_change + 1 if held_out else None,
                progress=bool(self.verbose),
                jit=False if issparse(X) else None,
            )

    def _outputs(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "module_")
        X = validate_data(self, X, reset=False, **_FEATURES)
        step = _DENSE_ROWS if issparse(X) else len(X)
        with no_grad():
            parts = [X[start : start + step] for start in range(0, X.shape[0], step)]
            outputs = np.concatenate([self._forward(self.module_, x).data for x in parts])
        return outputs.reshape(X.shape[0], -1)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def _weights(sample_weight: Any, X: np.ndarray) -> np.ndarray:
    if sample_weight is None:
        return np.ones(X.shape[0], X.dtype)
    weights = check_array(sample_weight, ensure_2d=False, dtype=X.dtype, input_name="sample_weight")
    check_consistent_length(X, weights)
    if weights.ndim != 1 or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight needs a weight of 0 or more for each row, and not all zero")
    return weights


class MLPClassifier(ClassifierMixin, _MLP):
    """A net that predicts labels, with the parameters and defaults of scikit-learn's.

    `module` takes a net of your own in place of the layers, or a function of `(features, outputs)`
    that makes one. It gives a logit for each class, in the order of `classes_`.

    >>> from minigrad.estimators import MLPClassifier
    >>> model = MLPClassifier(learning_rate_init=0.05, random_state=0)
    >>> model.fit([[-1], [1]], ["no", "yes"]).predict([[2]]).tolist()
    ['yes']
    """

    classes_: np.ndarray

    def _read(self, X: Any, y: Any, is_new: bool) -> tuple[np.ndarray, np.ndarray, int]:
        X, y = validate_data(self, X, y, reset=is_new, **_FEATURES)
        check_classification_targets(y)
        classes, numbers = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y holds only one class, {classes[0]}, and a classifier needs two")
        if not (is_new or np.array_equal(classes, self.classes_)):
            raise ValueError(f"warm_start needs the same classes, {self.classes_}, not {classes}")
        self.classes_ = classes
        return X, numbers, len(classes)

    @staticmethod
    def _losses(outputs: Array, y: Array) -> Array:
        return F.cross_entropy(outputs, y, reduction="none")

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest label for each row."""
        likeliest = self._outputs(X).argmax(axis=1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """The probability of each of `classes_`, for each row."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """The logarithms of those probabilities."""
        return ops.log_softmax(self._outputs(X), axis=1)


class MLPRegressor(RegressorMixin, _MLP):
    """A net that predicts numbers, with the parameters and defaults of scikit-learn's.

    `module` is as for `MLPClassifier`, with an output for each column of `y`.

    >>> from minigrad.estimators import MLPRegressor
    >>> model = MLPRegressor(learning_rate_init=0.01, random_state=0)
    >>> model.fit([[0], [1], [2]], [1, 3, 5]).predict([[1]]).round()
    array([3.])
    """

    def _read(self, X: Any, y: Any, is_new: bool) -> tuple[np.ndarray, np.ndarray, int]:
        X, y = validate_data(
            self, X, y, multi_output=True, y_numeric=True, reset=is_new, **_FEATURES
        )
        y = y.astype(X.dtype).reshape(len(y), -1)
        return X, y, y.shape[1]

    @staticmethod
    def _losses(outputs: Array, y: Array) -> Array:
        return F.mse_loss(outputs.reshape(y.shape), y, reduction="none") / 2

    def predict(self, X: Any) -> np.ndarray:
        """A number for each row, or a row of them if `y` had several columns."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
