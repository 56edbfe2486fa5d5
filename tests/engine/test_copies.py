"""Values, modules and optimizers survive pickle and deepcopy."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import minigrad as mg
from minigrad import Value, nn, optim

X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


@pytest.fixture(params=["pickle", "deepcopy"])
def clone(request):
    return copy.deepcopy if request.param == "deepcopy" else lambda x: pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize("data", [2.0, np.float32(2), X])
def test_a_value_keeps_its_numbers_label_and_gradient(clone, data):
    value = Value(data, label="w")
    (value * value).sum().backward()
    twin = clone(value)
    assert (twin.label, twin.dtype, twin.requires_grad) == ("w", value.dtype, True)
    twin.data += 1
    twin.sum().backward()
    assert_array_equal(twin.grad, 2 * data + 1)
    assert_array_equal(value.data, data)
    assert_array_equal(value.grad, 2 * data)


def test_a_constant_stays_one(clone):
    twin = clone(Value(X, label="x", requires_grad=False))
    assert (twin.label, twin.requires_grad) == ("x", False)


def test_the_result_of_a_deep_graph(clone):
    y = x = Value(0.0)
    for _ in range(10_000):
        y = y + 1
    twin = clone(y)
    twin.backward()
    stays_on_the_graph = clone is copy.deepcopy
    assert (twin.data, x.grad) == (10_000, stays_on_the_graph)


def step(model, optimizer, schedule):
    (model(X) ** 2).mean().backward()
    optimizer.step()
    schedule.step()


@pytest.mark.parametrize(
    "kind", ["GD", "SGD", "MiniBatchGD", "Momentum", "RMSprop", "Adam", "AdamW"]
)
def test_training_carries_on_from_a_copy(clone, kind):
    model = nn.Sequential(nn.MLP([3, 4, 4], activation=mg.tanh), nn.BatchNorm1d(4), nn.Linear(4, 1))
    optimizer = getattr(optim, kind)(model.parameters(), lr=0.1)
    original = model, optimizer, optim.ExponentialLR(optimizer, 0.9)
    step(*original)
    twin = clone(original)
    for run in (original, original, twin, twin):
        step(*run)
    np.testing.assert_equal(twin[0].state_dict(), model.state_dict())
    assert twin[1].lr == optimizer.lr


def test_tied_weights_stay_tied(clone):
    model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3))
    model[1].weight = model[0].weight
    twin = clone(model)
    assert twin[0].weight is twin[1].weight is not model[0].weight


def test_a_model_copies_after_a_compiled_fit(clone):
    model = nn.Linear(3, 1)
    optimizer = optim.Adam(model.parameters())
    mg.fit(lambda x: model(x).sum(), optimizer, (X,), epochs=5, jit=True)
    twin, twin_optimizer = clone((model, optimizer))
    assert_array_equal(twin(X).data, model(X).data)
    np.testing.assert_equal(twin_optimizer.state_dict(), optimizer.state_dict())


def test_a_constant_that_an_op_made_stays_undeclared(clone):
    frozen = Value(X, requires_grad=False)
    values = [Value(X), frozen, frozen * 2, Value(X).detach()]
    assert [clone(value).is_declared for value in values] == [True, True, False, False]
