"""Losses at their extremes, and with bad targets."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

pytestmark = pytest.mark.filterwarnings("error")
MODES = pytest.mark.parametrize("mode", [lambda f: f, mg.jit], ids=["eager", "compiled"])
INF, LOG2 = np.inf, np.log(2)
logistic = F.binary_cross_entropy_with_logits


@MODES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "loss_of, scores, target, loss, grad",
    [
        (F.cross_entropy, [[1000, -1000]], [1], 2000, [[1, -1]]),
        (F.cross_entropy, [[0, 0, -INF]], [0], LOG2, [[-0.5, 0.5, 0]]),
        (F.cross_entropy, [[0, 0, -INF]], [[1, 0, 0.0]], LOG2, [[-0.5, 0.5, 0]]),
        (nn.CrossEntropyLoss([1, 2, 3]), [[0, 0, -INF]], [0], LOG2, [[-0.5, 0.5, 0]]),
        (F.cross_entropy, [[0, 1]], [-100], 0, [[0, 0]]),
        (F.cross_entropy, [[0, 0], [-INF, -INF]], [0, -100], LOG2, [[-0.5, 0.5], [0, 0]]),
        (lambda p, y: F.nll_loss(F.log_softmax(p), y), [[0, -INF]], [0], 0, [[0, 0]]),
        (logistic, [0], [0], LOG2, [0.5]),
        (logistic, [1000, -1000], [0, 0], 500, [0.5, 0]),
        (logistic, [INF, -INF], [1, 0], 0, [0, 0]),
        (F.huber_loss, [1e30, 1], [0, 0], 5e29, [0.5, 0.5]),
        (F.l1_loss, [0, 2], [0, 0], 1, [0, 0.5]),
    ],
)
def test_extremes_are_finite_with_no_warning(loss_of, scores, target, loss, grad, dtype, mode):
    x = Value(scores, dtype=dtype)

    @mode
    def run(target):
        x.grad = None
        result = loss_of(x, target)
        result.backward()
        return result

    for _ in range(4):
        result = run(np.array(target))
        assert (result.dtype, result.item()) == (dtype, pytest.approx(loss))
        np.testing.assert_allclose(x.grad, grad, atol=1e-7)


def test_a_probability_of_zero_that_is_not_picked_leaks_no_nan():
    p = Value([[0.5, 0.0]])
    with np.errstate(divide="ignore"):
        F.nll_loss(p.log(), [0]).backward()
    assert p.grad.tolist() == [[-2, 0]]


@MODES
@pytest.mark.parametrize("loss", [F.ssr, F.mse_loss, F.l1_loss, F.huber_loss, logistic])
def test_a_loss_never_broadcasts(loss, mode):
    prediction = Value(np.ones((4, 1)))
    with pytest.raises(ValueError, match=r"\(4, 1\).*\(4,\).*reshape"):
        mode(lambda y: loss(prediction, y))(np.ones(4))


@MODES
@pytest.mark.parametrize("loss", [F.cross_entropy, F.nll_loss])
@pytest.mark.parametrize("bad", [3, -1, 1.5, np.nan])
def test_a_bad_class_is_named_and_changes_nothing(bad, loss, mode):
    model = nn.Linear(2, 3)
    optimizer = optim.Adam(model.parameters())

    @mode
    def step(labels):
        loss(model(np.ones((2, 2))), labels).backward()
        optimizer.step()

    for _ in range(4):
        step(np.array([0, 2], type(bad)))
    before = model.state_dict(), optimizer.state_dict()
    with pytest.raises(IndexError, match=f"class {bad} is not one of the 3 classes"):
        step(np.array([0, bad]))
    np.testing.assert_equal((model.state_dict(), optimizer.state_dict()), before)


def test_either_argument_may_be_the_value_or_a_single_number():
    guess = Value(np.float32(1))
    assert F.ssr([1, 2, 4], guess).item() == F.ssr(guess, [1, 2, 4]).item() == 10
    assert F.ssr([1, 2, 4], guess).dtype == np.float32
    assert F.mse_loss([guess, guess * 3], 1).item() == 2


SCORES = Value(np.zeros((2, 3)))


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: F.cross_entropy(SCORES, [[0], [1]]), r"\(2, 3\).*\(2,\), not \(2, 1\)"),
        (lambda: F.cross_entropy(SCORES, ["cat", "dog"]), "text"),
        (lambda: F.cross_entropy(SCORES, [0, 1], [1, 2]), "3 classes"),
        (lambda: F.cross_entropy(SCORES, np.ones((2, 3)) / 3, ignore_index=1), "ignore_index"),
        (lambda: F.cross_entropy(SCORES, [0, 1], reduction="avg"), "avg"),
        (lambda: F.cross_entropy(SCORES[:0], []), r"\(0, 3\)"),
        (lambda: F.mse_loss(SCORES[:0], np.ones((0, 3))), "nothing to average"),
        (lambda: F.mse_loss(SCORES, SCORES, size_average=False), "size_average"),
        (lambda: F.huber_loss(SCORES, SCORES, delta=0), "delta"),
        (lambda: logistic(SCORES[0], [1, -1, 1]), "from 0 to 1.*-1"),
        (lambda: logistic(SCORES[0], [1, 0, 1], np.ones((3, 1))), r"\(3, 1\)"),
        (lambda: nn.L1Loss(reduction="avg"), "avg"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError), match=message):
        attempt()


@MODES
def test_class_numbers_are_not_mistaken_for_probabilities(mode):
    loss = mode(F.cross_entropy)
    for scores, labels in [([1.0, 2.0, 3.0], [0, 2, 1]), ([[1.0], [2.0]], [[0.0], [1.0]])]:
        with pytest.raises(ValueError, match="binary_cross_entropy_with_logits"):
            loss(Value(scores), np.array(labels))
    assert loss(Value([[0.0, 0.0]]), np.array([[0, 1]])).item() == pytest.approx(LOG2)


def test_cross_entropy_uses_the_logits_that_it_saw():
    logits = Value([[0.0, 0.0]])
    held = logits.data
    loss = F.cross_entropy(logits, [0])
    held[0, 0] = 50
    loss.backward()
    assert (loss.item(), logits.grad.tolist()) == (pytest.approx(LOG2), [[-0.5, 0.5]])
    assert F.cross_entropy(logits, [0]).item() == pytest.approx(0)
