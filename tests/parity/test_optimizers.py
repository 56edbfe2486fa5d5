"""Optimizers, schedules and clipping follow PyTorch's trajectories, eagerly and compiled."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim

torch = pytest.importorskip("torch")
theirs = torch.optim
MODES = pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])

rng = np.random.default_rng(0)
X, Y, W = rng.normal(size=(12, 3)), rng.normal(size=(12, 2)), rng.normal(size=(3, 2))


def follow(make_ours, make_theirs, compiled, steps=100, clip=None):
    """Train a matrix and a scalar in both libraries, and compare them after every step.

    Each maker takes the two parameters and gives an optimizer and its schedules.
    """
    ours = [Value(W), Value(0.5)]
    twins = [torch.tensor(p.data, dtype=torch.float64, requires_grad=True) for p in ours]

    def stepper(params, make, utils):
        optimizer, *schedules = make(*params)

        def step(x, y):
            optimizer.zero_grad()
            (((x @ params[0] + params[1]).tanh() - y) ** 2).mean().backward()
            norm = clip(utils, params) if clip else None
            optimizer.step()
            for schedule in schedules:
                schedule.step()
            return norm

        return step

    our_step = stepper(ours, make_ours, nn.utils)
    our_step = mg.jit(our_step) if compiled else our_step
    their_step = stepper(twins, make_theirs, torch.nn.utils)
    for _ in range(steps):
        norm, their_norm = our_step(X, Y), their_step(torch.tensor(X), torch.tensor(Y))
        assert norm == (None if their_norm is None else pytest.approx(their_norm.item(), rel=1e-10))
        for param, twin in zip(ours, twins):
            np.testing.assert_allclose(param.data, twin.detach().numpy(), rtol=0, atol=1e-10)
    assert not compiled or our_step.compiles == 1
    assert np.abs(ours[0].data - W).max() > 1e-3


RULES = [
    ("GD", "SGD", {}),
    ("SGD", "SGD", {"lr": 0.1, "weight_decay": 0.01, "maximize": True}),
    ("MiniBatchGD", "SGD", {"lr": 0.1}),
    ("Momentum", "SGD", {"lr": 0.05, "momentum": 0.8, "dampening": 0.3}),
    ("Momentum", "SGD", {"lr": 0.05, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
    ("RMSprop", "RMSprop", {}),
    ("RMSprop", "RMSprop", {"alpha": 0.9, "eps": 0.1, "momentum": 0.5, "centered": True}),
    ("RMSprop", "RMSprop", {"weight_decay": 0.1, "maximize": True}),
    ("Adam", "Adam", {}),
    ("Adam", "Adam", {"lr": 0.05, "betas": (0.5, 0.9), "eps": 1e-3, "amsgrad": True}),
    ("Adam", "Adam", {"lr": 0.05, "weight_decay": 0.1, "maximize": True}),
    ("AdamW", "AdamW", {}),
    ("AdamW", "AdamW", {"lr": 0.05, "weight_decay": 0.3, "amsgrad": True}),
]


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eager", "compiled"]
)
@pytest.mark.parametrize("name, their_name, options", RULES, ids=str)
def test_a_hundred_steps(name, their_name, options, compiled):
    follow(
        lambda *params: [getattr(optim, name)(params, **options)],
        lambda *params: [getattr(theirs, their_name)(params, **options)],
        compiled,
    )


def grouped(library, w, b):
    groups = [{"params": [w]}, {"params": b, "lr": 0.2, "weight_decay": 0.0}]
    return library.AdamW(groups, lr=0.03, weight_decay=0.2)


SCHEDULES = {
    "none": lambda kinds, opt: [],
    "step": lambda kinds, opt: [kinds.StepLR(opt, 7, 0.5)],
    "exponential": lambda kinds, opt: [kinds.ExponentialLR(opt, 0.95)],
    "cosine": lambda kinds, opt: [kinds.CosineAnnealingLR(opt, 40, eta_min=0.001)],
    "two at once": lambda kinds, opt: [kinds.ExponentialLR(opt, 0.99), kinds.StepLR(opt, 9, 0.5)],
}


@MODES
@pytest.mark.parametrize("name", SCHEDULES)
def test_groups_under_a_schedule(name, compiled):
    def maker(library):
        def make(w, b):
            optimizer = grouped(library, w, b)
            return optimizer, *SCHEDULES[name](library.lr_scheduler, optimizer)

        return make

    follow(maker(optim), maker(theirs), compiled)


@MODES
def test_warm_up_is_a_linear_schedule_and_then_the_other(compiled):
    def make_ours(w, b):
        optimizer = grouped(optim, w, b)
        return optimizer, optim.CosineAnnealingLR(optimizer, 30, warmup=4)

    def make_theirs(w, b):
        optimizer, kinds = grouped(theirs, w, b), theirs.lr_scheduler
        parts = [
            kinds.LinearLR(optimizer, 1 / 5, total_iters=4),
            kinds.CosineAnnealingLR(optimizer, 30),
        ]
        return optimizer, kinds.SequentialLR(optimizer, parts, milestones=[4])

    follow(make_ours, make_theirs, compiled, steps=34)


CLIPS = {
    "norm": lambda utils, params: utils.clip_grad_norm_(params, 0.2),
    "1-norm": lambda utils, params: utils.clip_grad_norm_(params, 0.4, norm_type=1),
    "largest": lambda utils, params: utils.clip_grad_norm_(params, 0.1, norm_type=np.inf),
    "value": lambda utils, params: utils.clip_grad_value_(params, 0.05),
}


@MODES
@pytest.mark.parametrize("name", CLIPS)
def test_clipping(name, compiled):
    follow(
        lambda *params: [optim.SGD(params, lr=0.3)],
        lambda *params: [theirs.SGD(params, lr=0.3)],
        compiled,
        clip=CLIPS[name],
    )
