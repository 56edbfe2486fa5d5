"""Finding parameters, modes, state dicts, and what the layers do with bad input."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest

import minigrad as mg
from minigrad import Value, nn, optim
from minigrad.nn import functional as F

MODES = pytest.mark.parametrize("mode", [lambda f: f, mg.jit], ids=["eager", "compiled"])


class Untidy(nn.Module):
    def __init__(self):
        self.listed = [nn.Linear(1, 1, bias=False), (Value(1.0), {"deep": [Value(2.0)]})]
        self.named = {"norm": nn.BatchNorm1d(1), "drop": nn.Dropout()}
        self.tied = self.listed[0]
        self.output = self.listed[1][0] * 2
        self.listed[0].owner = self
        self.listed.append(self.listed)


def test_parameters_are_found_anywhere_and_once():
    assert [name for name, _ in Untidy().named_parameters()] == [
        "listed.1.0",
        "listed.1.1.deep.0",
        "listed.0.weight",
        "named.norm.weight",
        "named.norm.bias",
    ]


def test_parameters_are_found_in_an_array_of_objects():
    model = nn.Module()
    model.grid = np.frompyfunc(Value, 1, 1)(np.ones((1, 2)))
    assert list(model.state_dict()) == ["grid.0.0", "grid.0.1"]


def test_modes_reach_every_module():
    model = Untidy()
    assert [module.training for module in model.eval().modules()] == [False] * 4
    assert [module.training for module in model.train().modules()] == [True] * 4
    assert nn.Dropout().training


def test_buffers_are_not_frozen_parameters():
    norm = nn.BatchNorm1d(2).requires_grad_(False)
    assert [p.requires_grad for p in norm.parameters()] == [False, False]
    assert [p.requires_grad for p in norm.requires_grad_().parameters()] == [True, True]
    assert [b.requires_grad for b in norm.buffers()] == [False] * 3


def test_registered_buffers():
    model = nn.Module()
    model.register_buffer("scale", [1.0, 2.0])
    model.register_buffer("order", np.arange(2))
    model.register_buffer("mask", np.tri(2, dtype=bool), persistent=False)
    model.load_state_dict({"scale": [3, 4], "order": [1, 0]})
    assert model.scale[model.order].tolist() == [4, 3]
    assert model.parameters() == [] and len(model.buffers()) == 3
    assert nn.Module().buffers() == [] and not nn.Module._buffers


@MODES
def test_tied_weights_are_stepped_once_and_frozen_ones_not_at_all(mode):
    layer, frozen = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False).requires_grad_(False)
    layer.weight.data = frozen.weight.data = expected = 1.0
    model = nn.Sequential(layer, frozen, layer)
    optimizer = optim.GD(model.parameters(), lr=0.1)

    @mode
    def step(x):
        model(x).sum().backward()
        optimizer.step()

    for _ in range(4):
        step(np.ones((1, 1)))
        expected *= 0.8
    assert (layer.weight.item(), frozen.weight.item()) == (pytest.approx(expected), 1)


def test_a_state_dict_shares_no_memory():
    model = nn.Linear(1, 1)
    state = model.state_dict()
    state["weight"][:] = 7
    assert model.weight.item() != 7
    model.load_state_dict(state)
    state["weight"][:] = 8
    assert model.weight.item() == 7


def test_a_state_that_does_not_fit_names_every_key_and_changes_nothing():
    model = nn.MLP([2, 2, 1])
    before = model.state_dict()
    state = {name: array + 1 for name, array in before.items() if name != "layers.0.bias"}
    state |= {"stray": np.ones(1), "layers.1.bias": 0.0}
    with pytest.raises(ValueError, match=r"missing.*layers.0.bias.*stray.*layers.1.bias.*\(1,\)"):
        model.load_state_dict(state)
    np.testing.assert_equal(model.state_dict(), before)
    state["layers.1.bias"] = [5]
    assert model.load_state_dict(state, strict=False) == (["layers.0.bias"], ["stray"])
    assert model.layers[1].bias.item() == 5


def test_different_numbers_for_tied_weights_are_refused():
    layer = nn.Linear(1, 1, bias=False)
    with pytest.raises(ValueError, match="tied"):
        nn.Sequential(layer, layer).load_state_dict({"0.weight": [[1]], "1.weight": [[2]]})


def test_repr_shows_shapes_and_counts():
    model = nn.Sequential(
        nn.Linear(100, 20).requires_grad_(False), nn.Dropout(0.1), nn.Linear(20, 1)
    )
    assert repr(model).splitlines() == [
        "Sequential(",
        "  0=Linear(weight=(20, 100), bias=(20,)),",
        "  1=Dropout(p=0.1),",
        "  2=Linear(weight=(1, 20), bias=(1,)),",
        ")  # 2,041 parameters, 2,020 frozen",
    ]
    assert "listed.0=Linear" in repr(Untidy())


def test_containers_index_slice_and_grow():
    model = nn.Sequential(nn.Linear(2, 3), mg.tanh, nn.Linear(3, 1))
    x = np.ones((1, 2))
    assert model[1:](model[0](x)).item() == model(x).item()
    tail = model[1:].append(nn.Linear(1, 1))
    assert len(tail) == 3 and "3.weight" in tail.state_dict()
    model[-1] = nn.Identity()
    assert model(x).shape == (1, 3)
    heads = nn.ModuleDict({"first": model})
    heads["second"] = tail
    assert list(heads) == ["first", "second"] and heads["second"] is heads.second


def test_the_seed_fixes_the_starting_weights():
    def start(seed):
        mg.seed(seed)
        return nn.GRU(2, 2).weight_hh_l0.tolist()

    assert start(1) == start(1) != start(2)


TABLE = {"a": [1, 2, 3], "b": [0.5, 1.5, 2.5]}
CLEAN = np.array(list(TABLE.values()), np.float32).T.copy()


@pytest.mark.parametrize(
    "rows",
    [
        CLEAN.tolist(),
        CLEAN.astype(">f8"),
        np.asfortranarray(CLEAN),
        pd.DataFrame(TABLE),
        pl.DataFrame(TABLE),
    ],
    ids=["lists", "big-endian", "strided", "pandas", "polars"],
)
def test_data_as_users_hold_it(rows):
    model = nn.MLP([2, 4, 3])
    expected = F.cross_entropy(model(CLEAN), np.array([0, 2, 1]))
    for labels in ([0, 2, 1], pd.Series([0.0, 2.0, 1.0]), pl.Series([0, 2, 1], dtype=pl.UInt8)):
        loss = F.cross_entropy(model(rows), labels)
        assert (loss.dtype, loss.item()) == (np.float32, pytest.approx(expected.item()))


def test_dropout_keeps_the_mean_and_passes_gradients_through_its_mask():
    x = Value(np.ones(20_000, np.float32))
    out = F.dropout(x, 0.25)
    out.sum().backward()
    assert out.dtype == np.float32
    assert (out.data == 0).mean() == pytest.approx(0.25, abs=0.01)
    assert out.data.mean() == pytest.approx(1, abs=0.02)
    np.testing.assert_array_equal(x.grad, out.data)


@pytest.mark.parametrize(
    "make, call",
    [
        (lambda: nn.Dropout(0.5), lambda layer, x: layer(x)),
        (lambda: nn.GRU(4, 4, 2, dropout=0.5), lambda layer, x: layer(x)[0]),
        (lambda: nn.MultiheadAttention(4, 2, 0.5), lambda layer, x: layer(x, x, x)[0]),
    ],
    ids=["dropout", "gru", "attention"],
)
def test_masks_are_new_at_each_call_the_same_compiled_and_off_in_eval(make, call):
    layer, x = make(), np.random.default_rng(0).normal(size=(3, 2, 4)).astype(np.float32)

    def run(function):
        mg.seed(1)
        outputs = []
        for training in [True] * 5 + [False] * 2:
            layer.train(training)
            outputs.append(function(layer, Value(x, requires_grad=False)).data)
        return outputs

    eager = run(call)
    assert len({output.tobytes() for output in eager}) == 6
    np.testing.assert_allclose(run(mg.jit(call)), eager, atol=1e-5)


def test_a_row_that_is_all_padding_gets_no_nan():
    attention, x = nn.MultiheadAttention(4, 2, batch_first=True), Value(np.ones((2, 3, 4)))
    output, weights = attention(x, x, x, key_padding_mask=[[True] * 3, [False] * 3])
    output.sum().backward()
    np.testing.assert_allclose(weights.data.sum(axis=-1), [[0] * 3, [1] * 3])
    assert all(np.isfinite(value.grad).all() for value in [x, *attention.parameters()])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows", [1, 1000])
def test_max_pooling_passes_nan_on_and_hides_what_it_did_not_pick(rows, dtype):
    spoilt = Value([[1.0, np.nan]])
    largest = F.max_pool1d(spoilt, 2)
    largest.backward()
    assert np.isnan(largest.item()) and spoilt.grad.tolist() == [[1, 0]]
    x = Value([[0.0, 4.0, 1.0, 0.0]] * rows, dtype=dtype)
    F.max_pool1d(x.sqrt(), 2).backward([[-1, np.inf]] * rows)
    assert x.grad.tolist() == [[0, -0.25, np.inf, 0]] * rows


@pytest.mark.parametrize(
    "layer, shape",
    [
        (lambda x: F.linear(x, x[0], x[0, 0, :2]), (2, 2, 3)),
        (lambda x: F.layer_norm(x, 3), (2, 3)),
        (lambda x: F.max_pool1d(F.conv1d(x, x[:, :, :2]), 2), (2, 1, 5)),
        (lambda x: F.cross_entropy(x, [2, 0]), (2, 3)),
    ],
    ids=["linear", "layer norm", "convolution and pooling", "cross-entropy"],
)
def test_fused_ops_have_right_second_derivatives(layer, shape):
    x = np.random.default_rng(0).normal(size=shape)
    assert mg.gradcheck(lambda x: mg.sin(layer(x)).sum(), x, order=2)


def ones(*shape):
    return np.ones(shape)


def held_in_a_set():
    model = nn.Module()
    model.layers = {nn.Linear(1, 1)}
    return model.parameters()


@pytest.mark.parametrize(
    "attempt, message",
    [
        (lambda: nn.Linear(2, 1)(ones(5, 3)), r"takes 2 features.*\(5, 3\)"),
        (lambda: nn.Linear(1, 1)(ones(5)), r"x\[:, None\]"),
        (lambda: nn.Linear(2, 1)([["a", "b"]]), "text"),
        (lambda: nn.Linear(2.5, 1), "in_features"),
        (lambda: nn.Linear(2, 1, dtype=np.float16), "float16"),
        (lambda: nn.Linear(2, 1, device="cpu"), "device"),
        (lambda: nn.MLP([3]), "sizes"),
        (lambda: nn.MLP([3, 1], "relu"), "mg.tanh"),
        (lambda: nn.ReLU(inplace=True), "inplace"),
        (lambda: nn.Dropout(1.5), "from 0 to 1"),
        (lambda: nn.Softmax()(ones(2, 2, 2)), "dim=-1"),
        (lambda: nn.Sequential(nn.ReLU), r"ReLU\(\)"),
        (lambda: nn.Sequential([nn.ReLU()]), "list"),
        (held_in_a_set, "use a list"),
        (lambda: nn.Embedding(3, 2)([0, 3]), "index 3.*3 embeddings"),
        (lambda: nn.Embedding(3, 2)([-1]), "index -1"),
        (lambda: nn.Embedding(3, 2)([0.5]), "integers"),
        (lambda: nn.Embedding(3, 2, max_norm=1), "max_norm"),
        (lambda: nn.LayerNorm(3)(ones(3, 1)), r"\(3,\).*\(3, 1\)"),
        (lambda: nn.BatchNorm1d(3)(ones(1, 3)), r"eval\(\)"),
        (lambda: nn.BatchNorm2d(3)(ones(2, 4, 4, 3)), r"\(rows, 3, height, width\)"),
        (lambda: nn.Conv2d(3, 1, 2)(ones(2, 4, 4, 3)), r"\(rows, 3, height, width\)"),
        (lambda: nn.Conv2d(1, 1, 5)(ones(1, 1, 4, 4)), "does not fit"),
        (lambda: nn.Conv2d(1, 1, 3, padding_mode="reflect"), "padding_mode"),
        (lambda: nn.Conv1d(1, 1, 3, stride=2, padding="same"), "stride 1"),
        (lambda: nn.MaxPool2d(2, return_indices=True), "return_indices"),
        (lambda: nn.MaxPool1d(2, padding=2)(ones(1, 4)), "half"),
        (lambda: nn.GRU(2, 3)(ones(4, 1, 5)), r"\(steps, rows, 2\)"),
        (lambda: nn.GRU(2, 3)(ones(0, 1, 2)), "at least one step"),
        (lambda: nn.GRU(2, 3)(ones(4, 5, 2), ones(5, 3)), r"\(1, 5, 3\)"),
        (lambda: nn.LSTM(2, 3)(ones(4, 1, 2), ones(1, 1, 3)), "pair"),
        (lambda: nn.LSTM(2, 3, proj_size=1), "proj_size"),
        (lambda: nn.MultiheadAttention(5, 2), "divide"),
        (lambda: nn.MultiheadAttention(4, 2, add_bias_kv=True), "add_bias_kv"),
        (lambda: nn.MultiheadAttention(4, 2)(*[ones(3, 4)] * 3, attn_mask=ones(3)), r"\(3, 3\)"),
        (lambda: nn.MultiheadAttention(4, 2)(*[ones(2, 4)] * 3, [0, 1]), "bool"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises((TypeError, ValueError, IndexError), match=message):
        attempt()


@pytest.mark.parametrize("made", [lambda layer: layer, copy.deepcopy])
def test_changing_a_parameter_in_place_trains_it_still_or_raises(made):
    layer = made(nn.Linear(2, 2))
    with mg.no_grad():
        with pytest.raises(TypeError, match=r"p\.data \*="):
            layer.weight *= 0.1
        layer.weight[0] = 0
    with pytest.raises(TypeError, match=r"p\.data\[index\]"):
        layer.weight[1] = 0
    assert [p.requires_grad for p in layer.parameters()] == [True, True]
    assert layer.weight.data.any(axis=1).tolist() == [False, True]


@pytest.mark.filterwarnings("error")
def test_a_scaled_value_is_not_passed_over_in_silence():
    model = nn.Module()
    model.layer, model.activation = nn.Linear(2, 2), nn.Tanh()
    model.activation.kept = model.layer([1, 2]).tanh()
    assert len(model.parameters()) == 2 and not model.activation.parameters()
    model.scale = Value(np.ones(2)) * 0.1
    with pytest.warns(UserWarning, match="'scale' is the result of an op"):
        model.parameters()


def test_init_fills_parameters_where_they_are_or_refuses():
    layer = nn.Linear(3, 2)
    optimizer = optim.GD(layer.parameters(), lr=1.0)
    assert nn.init.constant_(layer.weight, 2) is layer.weight
    nn.init.zeros_(layer.bias)
    nn.init.ones_(layer.bias.data[1:])
    layer(np.ones(3)).sum().backward()
    optimizer.step()
    assert (layer.weight.tolist(), layer.bias.tolist()) == ([[1] * 3] * 2, [-1, 0])
    for unfillable in (layer.bias[1:], layer.bias * 2, np.zeros(2, int), None):
        with pytest.raises(TypeError, match=r"p\.data\[index\]"):
            nn.init.normal_(unfillable)
    with pytest.raises(ValueError, match=r"not \(2,\)"):
        nn.init.xavier_uniform_(layer.bias)
