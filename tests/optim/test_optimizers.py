"""What every optimizer promises, whatever its rule."""

import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

KINDS = [
    getattr(optim, n) for n in ["GD", "SGD", "MiniBatchGD", "Momentum", "RMSprop", "Adam", "AdamW"]
]
EACH_KIND = pytest.mark.parametrize("kind", KINDS)
MODES = pytest.mark.parametrize("mode", [lambda f: f, mg.jit], ids=["eager", "compiled"])


def descend(optimizer, steps=1):
    for _ in range(steps):
        sum((param**2).sum() for param in optimizer.params).backward()
        optimizer.step()


@pytest.mark.parametrize("jit", [pytest.param(False, marks=pytest.mark.slow), True])
@EACH_KIND
def test_each_reaches_the_least_squares_line(kind, jit):
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    x, y = ((v - v.mean()) / v.std() for v in (x, 2 * x + rng.normal(size=40)))
    slope, intercept = Value(-1.0), Value(1.0)
    optimizer = kind([slope, intercept], lr=0.1, weight_decay=0.0)
    # Batches of a few rows are noisy, so the rate has to fall for them to settle.
    mg.fit(
        lambda x, y: F.mse_loss(slope * x + intercept, y),
        optimizer,
        data=(x, y),
        epochs=300,
        batch_size=20 if optimizer.batch_size == 32 else optimizer.batch_size,
        schedule=optim.CosineAnnealingLR(optimizer, 300),
        jit=jit,
    )
    np.testing.assert_allclose([slope.data, intercept.data], np.polyfit(x, y, 1), atol=5e-3)


def test_default_batch_sizes():
    assert [kind.batch_size for kind in KINDS] == [None, 1, 32, 32, 32, 32, 32]


@MODES
def test_forgetting_zero_grad_is_harmless(mode):
    w = Value(1.0)
    optimizer = optim.GD([w], lr=0.1)
    step = mode(lambda: descend(optimizer))
    for count in range(1, 7):
        step()
        assert w.data == pytest.approx(0.8**count)
        assert w.grad == pytest.approx(2 * 0.8 ** (count - 1))


def test_passes_before_one_step_add_up():
    w = Value(1.0)
    (w * 2).backward()
    (w * 3).backward()
    optim.GD([w], lr=0.1).step()
    assert w.data == 0.5


@MODES
@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda p: optim.Momentum(p, lr=0.1), [-0.1, -0.29, -0.561, -0.9049]),
        (lambda p: optim.Adam(p, lr=0.1), [-0.1, -0.2, -0.3, -0.4]),
        (lambda p: optim.RMSprop(p, lr=1, alpha=0, eps=3), [-0.25, -0.5, -0.75, -1]),
    ],
    ids=["momentum", "adam", "rmsprop has its epsilon outside the root"],
)
def test_steps_at_a_gradient_of_one(make, expected, mode):
    w = Value(0.0)
    optimizer = make([w])

    @mode
    def step():
        (w * 1).backward()
        optimizer.step()

    for position in expected:
        step()
        assert w.data == pytest.approx(position)


@MODES
def test_a_parameter_listed_twice_is_stepped_once(mode):
    w = Value(1.0)
    optimizer = optim.GD([w, w], lr=0.1)
    step = mode(lambda: descend(optimizer))
    for _ in range(4):
        step()
    assert w.data == pytest.approx(0.8**4)


def test_parameters_with_no_gradient_are_skipped():
    used, idle, frozen = Value(1.0), Value(1.0), Value(1.0)
    optimizer = optim.AdamW([used, idle, frozen], lr=0.1)
    descend(optimizer)
    frozen.requires_grad = False
    before = [used.data, idle.data, frozen.data]
    (used * frozen).backward()
    optimizer.step()
    assert used.data < before[0] and [idle.data, frozen.data] == before[1:]
    assert [state["step"] for state in optimizer.state] == [2, 1, 1]
    with pytest.raises(RuntimeError, match="backward"):
        optimizer.step()


def test_zero_grad_can_leave_zeros_that_count():
    w = Value(1.0)
    optimizer = optim.Momentum([w], lr=0.1)
    descend(optimizer)
    optimizer.zero_grad(set_to_none=False)
    optimizer.step()
    assert w.data == pytest.approx(0.8 - 0.18)


@EACH_KIND
@pytest.mark.parametrize("shape", [(), (3,)])
def test_float32_stays_float32(kind, shape):
    w = Value(np.ones(shape, np.float32))
    optimizer = kind([w], lr=np.float64(0.1), weight_decay=np.float64(0.1))
    descend(optimizer, 2)
    moments = [entry for name, entry in optimizer.state[0].items() if name != "step"]
    assert {x.dtype for x in [w, *moments]} == {np.dtype(np.float32)}
    assert type(optimizer.lr) is float and w.shape == shape


@EACH_KIND
def test_a_step_leaves_an_earlier_graph_its_numbers(kind):
    w = Value([1.0, 2.0])
    earlier = (w * w).sum()
    descend(kind([w], lr=0.1))
    earlier.backward()
    assert w.grad.tolist() == [2, 4]


@EACH_KIND
@pytest.mark.parametrize("way", ["state_dict", "pickle", "deepcopy"])
def test_a_snapshot_is_not_changed_by_training_on(kind, way):
    model = nn.Linear(2, 2)
    optimizer = kind(model.parameters(), lr=0.1)
    descend(optimizer, 3)
    saved = {
        "state_dict": lambda: (model.state_dict(), optimizer.state_dict()),
        "pickle": lambda: pickle.loads(pickle.dumps((model, optimizer))),
        "deepcopy": lambda: copy.deepcopy((model, optimizer)),
    }[way]()
    descend(optimizer, 3)
    unbroken = model.state_dict()
    optimizer.lr = 5
    if way == "state_dict":
        model.load_state_dict(saved[0])
        optimizer.load_state_dict(saved[1])
    else:
        model, optimizer = saved
    descend(optimizer, 3)
    np.testing.assert_equal(model.state_dict(), unbroken)


def test_moments_of_zero_gradients_never_become_denormal():
    w = Value(np.ones(2, np.float32))
    optimizer = optim.Adam([w], betas=(0.5, 0.5))
    descend(optimizer)
    for _ in range(160):
        w.grad = 0
        optimizer.step()
        for name in ("exp_avg", "exp_avg_sq"):
            moment = optimizer.state[0][name][0]
            assert moment == 0 or moment >= np.finfo(np.float32).tiny


class Adagrad(optim.Optimizer):
    def update(self, data, grad, state, lr, eps=0.0):
        state["total"] = state.get("total", 0.0) + grad**2
        return data - lr * grad / (np.sqrt(state["total"]) + eps)


@pytest.mark.parametrize("jit", [False, True])
def test_a_users_own_optimizer_works_with_fit(jit):
    w = Value([1.0, -2.0])
    result = mg.fit(lambda: (w**2).sum(), Adagrad([w], lr=0.5, eps=0.1), epochs=8, jit=jit)
    expected, total = np.array([1.0, -2.0]), 0
    for _ in range(8):
        total += (2 * expected) ** 2
        expected -= expected / (np.sqrt(total) + 0.1)
    np.testing.assert_allclose(w.data, expected)
    assert result.compiled is jit


def test_a_rule_that_works_in_place_and_then_fails_changes_nothing():
    class Careless(optim.Optimizer):
        def update(self, data, grad, state, lr):
            grad *= lr
            data -= grad
            state["seen"] = True
            if len(data) == 2:
                raise KeyboardInterrupt
            return data

    first, second = Value([1.0]), Value([1.0, 1.0])
    optimizer = Careless([first, second], lr=0.1)
    with pytest.raises(KeyboardInterrupt):
        descend(optimizer)
    assert (first.tolist(), first.grad.tolist(), optimizer.state) == ([1], [2], [{}, {}])


@pytest.mark.parametrize("result, message", [(None, "must return"), (np.ones(3), r"\(3,\)")])
def test_a_rule_must_return_the_parameters_shape(result, message):
    class Wrong(optim.Optimizer):
        def update(self, data, grad, state, lr):
            return result

    with pytest.raises((TypeError, ValueError), match=message):
        descend(Wrong([Value([1.0])], lr=0.1))


W = Value([1.0])


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: optim.GD([]), "empty"),
        (lambda: optim.Optimizer([W], {"lr": 0.1}), "must be a plain number"),
        (lambda: optim.GD([{"params": []}]), "empty"),
        (lambda: optim.GD(W), r"list of parameters.*Value"),
        (lambda: optim.GD({W}), "set"),
        (lambda: optim.GD(nn.Linear(1, 1)), r"model\.parameters\(\)"),
        (lambda: optim.GD([np.ones(2)]), "must be Values"),
        (lambda: optim.GD([W * 2]), "result of an op"),
        (lambda: optim.GD([W], lr=-0.1), "negative.*-0.1"),
        (lambda: optim.GD([W], lr=np.nan), "finite"),
        (lambda: optim.GD([W], lr="0.1"), "plain number"),
        (lambda: setattr(optim.GD([W]), "lr", -1), "negative"),
        (lambda: optim.GD([W], nesterov=True), "momentum"),
        (lambda: optim.GD([W], weight_decay=-1), "weight_decay"),
        (lambda: optim.Adam([W], betas=(0.9, 1.0)), "betas"),
        (lambda: optim.Adam([W], betas=0.9), "two numbers"),
        (lambda: optim.Adam([W], fused=True), "fused"),
        (lambda: optim.AdamW([{"params": [W], "weight_decy": 0}]), "weight_decy"),
        (lambda: optim.Adam([{"params": [W]}, {"params": [W]}]), "two groups"),
        (lambda: optim.Adam([{"lr": 0.1}]), '"params"'),
        (lambda: Adagrad([W], lr=0.1, epsilon=1), "epsilon"),
        (lambda: optim.StepLR(optim.GD([W]), 0), "step_size"),
        (lambda: optim.StepLR(optim.GD([W]), 1, last_epoch=3), "last_epoch"),
        (lambda: optim.ExponentialLR([W], 0.5), "needs an optimizer"),
        (lambda: nn.utils.clip_grad_norm_([W], -1), "max_norm"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_parameter_that_was_assigned_into_is_refused():
    w = Value([1.0, 2.0])
    optimizer = optim.GD([w])
    w[0] = 3.0
    with pytest.raises(ValueError, match=r"\.data"):
        descend(optimizer)


def test_a_rate_set_by_hand_scales_the_rest_of_a_schedule():
    optimizer = optim.GD([Value(1.0)], lr=1.0)
    schedule = optim.ExponentialLR(optimizer, 0.5)
    schedule.step()
    optimizer.lr = 4.0
    schedule.step()
    assert schedule.get_last_lr() == [2.0]
    for by_hand in (0.0, 1.0):
        optimizer.lr = by_hand
        schedule.step()
        assert (optimizer.lr > 0) == (by_hand > 0)


def test_clipping_survives_gradients_whose_squares_overflow():
    w = Value(np.zeros(2, np.float32))
    w.grad = [3e30, 4e30]
    assert nn.utils.clip_grad_norm_([w, w], 1.0) == pytest.approx(5e30)
    np.testing.assert_allclose(w.grad, [0.6, 0.8], rtol=1e-6)
    assert w.grad.dtype == np.float32


def test_clipping_does_not_revive_a_gradient_that_was_used():
    used, fresh = Value(1.0), Value(1.0)
    optimizer = optim.GD([used, fresh], lr=0.25)
    descend(optimizer)
    (3 * fresh).backward()
    assert nn.utils.clip_grad_norm_([used, fresh], 1.0) == 3
    optimizer.step()
    assert (used.data, fresh.data) == (0.5, pytest.approx(0.25, abs=1e-6))
