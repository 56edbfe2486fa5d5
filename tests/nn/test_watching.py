"""Forward hooks, and `nn.watch` over them."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn
from minigrad.nn import functional as F

X = np.random.default_rng(0).normal(size=(16, 3)).astype(np.float32)


def row(seen, label):
    return next(line for line in str(seen).splitlines() if line.split()[0] == label)


def test_hooks_run_in_order_and_may_replace_the_output():
    layer, calls = nn.Identity(), []
    handles = [
        layer.register_forward_hook(lambda module, args, out: out + 1),
        layer.register_forward_hook(lambda module, args, out: out * 10, prepend=True),
        layer.register_forward_hook(lambda *given: calls.append(given), with_kwargs=True),
    ]
    assert layer(2.0) == 21 and calls == [(layer, (2.0,), {}, 21)]
    for handle in handles * 2:
        handle.remove()
    assert layer(2.0) == 2 and not vars(layer)


def test_copies_share_a_hook_and_saved_models_leave_it_out():
    model = nn.Sequential(nn.Linear(3, 2))
    plain, text, keys = model(X).data, repr(model), list(model.state_dict())
    with model.register_forward_hook(lambda module, args, out: -out):
        twin, loaded = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        assert (repr(model), list(model.state_dict()), len(model)) == (text, keys, 1)
        np.testing.assert_array_equal(twin(X).data, -plain)
        np.testing.assert_array_equal(loaded(X).data, plain)
    np.testing.assert_array_equal(twin(X).data, plain)


class Own(nn.Module):
    def forward(self, x):
        return x * 2


@pytest.mark.parametrize("layer", [nn.ReLU(), Own()])
def test_compiled_code_notices_hooks(layer):
    compiled = mg.jit(lambda x: layer(x))

    def check():
        for _ in range(3):
            np.testing.assert_array_equal(compiled(X), layer(X))

    check()
    with layer.register_forward_hook(lambda module, args, out: out + 1):
        check()
        with layer.register_forward_hook(lambda module, args, out: out * 3):
            check()
    check()
    assert compiled.compiles == 3
    kept = []
    hook = layer.register_forward_hook(lambda module, args, out: kept.append(out))
    with hook, pytest.raises(mg.TraceError, match="kept"):
        compiled(X)


def test_outputs_and_gradients_are_those_worked_by_hand():
    model = nn.MLP([3, 4, 1], mg.tanh)
    with nn.watch(model) as seen:
        copy.deepcopy(model)(X)
        model(X).sum().backward()
    z = X @ model[0].weight.data.T + model[0].bias.data
    np.testing.assert_allclose(seen["layers.0"].output, z, atol=1e-6)
    by_hand = model[-1].weight.data * (1 - np.tanh(z) ** 2)
    np.testing.assert_allclose(seen["layers.0"].grad, by_hand, atol=1e-6)
    assert row(seen, "layers.0").split()[3:] == [
        f"{x:.3g}" for x in (z.mean(), z.std(), by_hand.std())
    ]
    with pytest.raises(KeyError, match=r"layers\.1"):
        seen["head"]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, mg.no_grad])
@pytest.mark.parametrize(
    "activation, label, share",
    [
        (mg.relu, "layers.0.relu", "25% dead"),
        (mg.tanh, "layers.0.tanh", "50% saturated"),
        (mg.sigmoid, "layers.0.sigmoid", "50% saturated"),
        (nn.ReLU, "activation", "25% dead"),
    ],
)
def test_dead_and_saturated_units(activation, label, share, mode):
    model = nn.MLP([3, 4, 1], activation)
    model[0].weight.data, model[0].bias.data = 0.1, [-50, 50, 0, 0]
    with nn.watch(model) as seen, mode():
        model(X)
    assert row(seen, label).endswith(share) and len(seen) == 4
    assert seen[label].grad is None


def test_the_units_of_a_convolution_are_its_channels():
    model = nn.Sequential(nn.Conv1d(1, 5, 1), nn.ReLU())
    model[0].weight.data, model[0].bias.data = 1.0, [-50, 0, 0, 0, 0]
    with nn.watch(model) as seen:
        model(X[:, None])
    assert row(seen, "1").endswith("20% dead")


def test_two_calls_a_tuple_and_a_later_write():
    model = nn.ModuleDict({"twice": Own(), "lstm": nn.LSTM(3, 2)})
    with nn.watch(model) as seen:
        first = model.twice(Value(X))
        first *= 5
        (model.twice(first).sum() + model.lstm(X)[1][0].sum()).backward()
    np.testing.assert_array_equal(seen["twice"].output, [X * 2, X * 20])
    np.testing.assert_array_equal(seen["twice"].grad, [np.full_like(X, 10), np.ones_like(X)])
    hidden, cell = seen["lstm"].grad[1]
    assert hidden.tolist() == [[1, 1]] and cell is None
    assert "(16, 3)" in row(seen, "twice[1]") and "(1, 2)" in row(seen, "lstm[1][0]")


def test_around_a_compiled_step():
    model = nn.MLP([3, 4, 3])
    optimizer = mg.optim.GD(model.parameters(), lr=0.1)

    @mg.jit
    def step():
        F.mse_loss(model(X), X).backward()
        optimizer.step()

    for _ in range(4):
        step()
    traces = step.traces
    with nn.watch(model) as seen:
        step()
        last = model(X).data
        F.mse_loss(model(X), X).backward()
        optimizer.zero_grad()
        step()
    np.testing.assert_allclose(seen[""].grad, 2 * (last - X) / X.size, atol=1e-7)
    step()
    assert step.traces == traces


def test_in_a_callback_it_leaves_a_compiled_fit_as_it_was():
    def losses(watches):
        mg.seed(0)
        model = nn.MLP([3, 4, 3])

        def loss(x):
            return F.mse_loss(model(x), x)

        def look(epoch, _):
            with nn.watch(model) as seen:
                loss(X).backward()
            assert seen["layers.0"].grad.any()

        optimizer = mg.optim.Adam(model.parameters())
        options = {"callback": look if watches else None, "batch_size": 4, "jit": True}
        return mg.fit(loss, optimizer, (X,), epochs=4, **options).losses

    np.testing.assert_allclose(losses(True), losses(False), rtol=1e-6)


def test_it_is_refused_in_vmap_and_leaves_no_hook():
    model = nn.Linear(3, 1)
    with pytest.raises(TypeError, match="plain call"), nn.watch(model):
        mg.vmap(model)(X)
    assert not model._hooks


def test_the_picture_counts_what_is_not_finite():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    with nn.watch(model := Own()) as seen:
        model(Value([1.0, np.nan, 3.0])).sum().backward()
    output, _ = seen.plot().axes
    assert sum(bar.get_height() for bar in output.patches) == 2
    assert output.texts[0].get_text() == "1 not finite"
    pyplot.close()


def test_a_validation_does_not_hide_the_last_step():
    model, X = nn.MLP([2, 4, 1]), np.ones((5, 2))
    optimizer = mg.optim.GD(model.parameters())
    with nn.watch(model) as seen:
        mg.fit(lambda x: model(x).sum(), optimizer, (X,), epochs=2, validation=(X[:2],))
    assert seen["layers.0"].grad.shape == (5, 4)


def test_an_mlp_takes_a_new_layer_and_refuses_a_slice():
    model = nn.MLP([2, 4, 1])
    model[-1] = nn.Linear(4, 3)
    assert model(np.ones((5, 2))).shape == (5, 3)
    with pytest.raises(TypeError, match="Sequential"):
        model[:-1]


class Scaled(nn.Module):
    def __init__(self):
        self.scale, self.layer = mg.Value(2.0), nn.Linear(2, 1)
        self.layer.register_forward_hook(self.rescale)

    def rescale(self, module, args, output):
        return output * self.scale

    def forward(self, x):
        return self.layer(x)


def test_a_hook_that_is_a_method_follows_a_copy():
    model = Scaled()
    twin = copy.deepcopy(model)
    twin.scale.data = 6.0
    assert twin([1, 1]).item() == pytest.approx(3 * model([1, 1]).item())
    stacked = mg.vmap(lambda net: net([1, 1]))(nn.stack([model, twin]))
    assert stacked.data.ravel() == pytest.approx([model([1, 1]).item(), twin([1, 1]).item()])


def test_a_frozen_copy_is_refused_if_a_function_in_it_uses_the_original():
    closing = nn.Sequential(nn.Linear(2, 1))
    closing.append(lambda h: h * closing[0].bias)
    with pytest.raises(ValueError, match="would not be frozen"):
        mg.stop_gradient(closing)


@pytest.mark.parametrize("copying", [mg.stop_gradient, mg.grad(lambda m: m([1, 1]).sum())])
def test_a_transform_that_copies_a_module_refuses_its_hooks(copying):
    with pytest.raises(ValueError, match="hooks"):
        copying(Scaled())


@pytest.mark.parametrize(
    "make, options",
    [
        (lambda f: nn.MLP([2, 3, 1], f), (mg.tanh, mg.relu)),
        (lambda kind: nn.Sequential(nn.Linear(2, 2), kind()), (nn.Tanh, nn.ReLU)),
        (lambda slope: nn.Sequential(nn.Linear(2, 2), nn.LeakyReLU(slope)), (0.1, 0.2)),
        (lambda f: nn.MLP([2, 3, 1], f), (np.tanh, np.sin)),
        (lambda f: nn.MLP([2, 3, 1], f), (np.cumsum, np.cumprod)),
        (lambda k: nn.Sequential(nn.Linear(2, 2), lambda h: h * k), (2, 3)),
        (lambda mode: nn.Sequential(nn.Linear(2, 2), nn.Dropout()).train(mode), (True, False)),
    ],
)
def test_a_stack_refuses_models_that_would_not_run_alike(make, options):
    assert nn.stack(make(options[0]) for _ in range(2)).parameters()[0].shape[0] == 2
    with pytest.raises(ValueError, match="differ in"):
        nn.stack(map(make, options))
