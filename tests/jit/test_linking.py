"""`backward` through the result of a compiled call gives the plain function's gradients."""

import gc
import weakref

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.core.trees import leaves
from minigrad.nn import functional as F
from tests.ops.samples import SAMPLES, sweep

X = np.random.default_rng(0).normal(size=(6, 5, 3))
close = np.testing.assert_allclose


def same_as_plain(make, use, rounds=3):
    """`make()` gives a function and its parameters, and `use(function)` a loss."""
    found = []
    for wrap in (lambda f: f, mg.jit):
        mg.seed(0)
        function, params = make()
        function, optimizer, grads = wrap(function), mg.optim.GD(params, lr=0.1), []
        for _ in range(rounds):
            use(function).backward()
            grads.append(np.hstack([np.ravel(param.grad) for param in params]))
            optimizer.step()
        found.append(grads)
    assert np.abs(found[0]).max() > 0
    close(*found, rtol=1e-9, atol=1e-12)
    assert function.compiles >= 1


def with_parameters(net):
    return net.double(), net.parameters()


@pytest.mark.parametrize("sample", sweep(SAMPLES, 8), ids=repr)
def test_every_op_is_replayed(sample):
    found = []
    for function in (sample.call, mg.jit(sample.call)):
        args = [Value(x) for x in sample.arguments()]
        total = sum(mg.sin(y / 4).sum() for y in leaves(function(*args)))
        (total + sum(arg.sum() for arg in args)).backward()
        found.append(np.hstack([np.ravel(arg.grad) for arg in args]))
    close(*found, rtol=1e-12)


def test_a_policy_called_many_times_has_a_compiled_backward_pass():
    def episode(policy):
        logits = [policy(x[0]) for x in X]
        return sum(-F.log_softmax(z)[mg.random.categorical(z)] for z in logits)

    same_as_plain(lambda: with_parameters(nn.MLP([3, 8, 2])), episode)

    policy = mg.jit(nn.MLP([3, 8, 2]))
    outputs = [policy(x) for x in X]
    sum(outputs).sum().backward()
    link = outputs[-1].node.parents[0].op.rules[0].__self__
    assert (policy.compiles, link.pull.compiles, link.pull.refusal) == (1, 1, None)


def test_dropout_and_batch_statistics_are_those_that_forward_saw():
    def make():
        layers = nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Linear(4, 2)
        return with_parameters(nn.Sequential(*layers))

    same_as_plain(make, lambda net: sum(mg.sin(net(x)).mean() for x in X))


def test_results_go_back_in_as_arguments():
    def unrolled(cell):
        state = None
        for x in X:
            state = cell(x, state)
        return (state[0] ** 2).sum()

    same_as_plain(lambda: with_parameters(nn.LSTMCell(3, 4)), unrolled)


def test_indices_ops_with_several_results_and_results_that_are_not_used():
    def make():
        table, scale = nn.Embedding(3, 3).double(), Value(0.5)

        def forward(tokens):
            logits = table(tokens) * scale
            return {
                "loss": F.cross_entropy(logits, tokens),
                "rest": [logits.max(), mg.exp(scale), 1],
            }

        return forward, [*table.parameters(), scale]

    def use(forward):
        results = [forward(tokens) for tokens in (X[..., 0] > 0).astype(int)]
        return sum(result["loss"] for result in results) + results[-1]["rest"][1]

    same_as_plain(make, use)


def test_numbers_that_the_function_itself_overwrites():
    def make():
        w = Value(np.ones(3))

        def forward(x):
            hidden = w * x * w
            hidden.data = np.sign(hidden.data)
            w.data = w.data * 0.9
            return hidden * w

        return forward, [w]

    same_as_plain(make, lambda forward: sum(forward(x).sum() for x in X))


def test_a_large_array_of_state_that_the_function_replaces():
    def make():
        w, state = Value(np.ones(5000)), {"pair": (np.ones(5000), np.zeros(5000))}

        def forward():
            first, second = state["pair"]
            state["pair"] = first + 1, second + 1
            return (w * first).mean()

        return forward, [w]

    same_as_plain(make, lambda forward: forward() + forward() + forward())


def test_nothing_that_changes_after_forward_reaches_backward():
    w, settings, x = Value([1.0, 2.0]), {"power": 2}, np.ones(2)
    forward = mg.jit(lambda x: (w * x) ** settings["power"])
    losses = [forward(x).sum() for _ in range(6)]
    w.data[:], x[:], settings["power"] = 7, 9, 3
    for loss in losses:
        w.grad = None
        loss.backward()
        assert w.grad.tolist() == [2, 4]


def test_calls_share_one_copy_of_a_large_array_until_it_is_refilled():
    data, w = np.ones((100, 100)), Value(np.ones(100))
    forward = mg.jit(lambda: (data @ w).sum())
    losses = [forward() for _ in range(4)]
    data[:] = 2
    losses.append(forward())
    data[:] = 3
    first, second, third = (x.node.parents[0].settings["saved"] for x in losses[2:])
    assert first[0] is second[0] is not third[0]
    assert [mg.gradients(loss, [w])[0][0] for loss in losses] == [100] * 4 + [200]


@pytest.mark.parametrize("jit", [False, True])
def test_fit_takes_a_loss_that_calls_a_compiled_net(jit):
    net = nn.Sequential(nn.Linear(3, 2), nn.Dropout())
    forward, optimizer = mg.jit(net), mg.optim.GD(net.parameters(), lr=0.1)
    for x in X:
        forward(x)
    modes = {"training": lambda x: net.training}
    result = mg.fit(lambda x: (forward(x) ** 2).mean(), optimizer, X[0], metrics=modes, jit=jit)
    assert result.losses[-1] < result.losses[0] / 10 and not any(result.metrics["training"])


def test_the_graph_is_freed_and_none_is_made_under_no_grad():
    net = mg.jit(nn.Linear(3, 2))
    result = [net(x) for x in X][-1]
    numbers = weakref.ref(result.raw)
    del result
    gc.collect()
    assert numbers() is None
    with mg.no_grad():
        assert not any(net(x).requires_grad for x in X)


def test_what_cannot_be_right_is_refused():
    w = Value([1.0, -1.0])
    root, cube = mg.jit(lambda: mg.sqrt(w)), mg.jit(lambda: (w**3).sum())
    crossed = mg.jit(lambda y: (w.reshape(2, 1) - y) ** 2)
    guess = mg.jit(lambda: mg.softmax(w))
    with np.errstate(invalid="ignore"):
        root(), cube(), crossed(np.ones(2))  # a traced call gives the plain function's own graph
    for _ in range(4):
        with pytest.raises(mg.TraceError, match="branch"), np.errstate(invalid="ignore"):
            mg.where(w > 0, root(), 0).sum().backward()
        with pytest.raises(mg.TraceError, match="second derivative"):
            mg.gradients(cube(), [w], create_graph=True)
        with pytest.raises(mg.TraceError, match="cannot cross"):
            crossed(np.ones(2)).mean().backward()
        with pytest.raises(ValueError, match="applies softmax itself"):
            F.cross_entropy(guess(), 0)


def test_calls_that_are_not_worth_tracing_keep_their_gradients():
    w, state = Value(2.0), {"total": 0.0}

    @mg.jit
    def forward(x):
        state["total"] += x.sum()
        return ((x + w * w) ** 2).sum()

    for rows in range(1, 12):
        x, w.grad = np.ones(rows), None
        loss = forward(x)
        x[:] = 7
        loss.backward()
        assert w.grad == rows * 2 * 5 * 4
    assert forward.traces < 11
