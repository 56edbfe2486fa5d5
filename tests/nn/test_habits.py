"""Habits that people bring from PyTorch give its result, or an error."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim


class AlwaysFrozen(nn.Sequential):
    def train(self, mode=True):
        return super().train(False)


def test_a_childs_own_train_is_heard():
    model = nn.Sequential(nn.Sequential(AlwaysFrozen(nn.BatchNorm1d(2))), nn.Dropout())
    model[1].parent = model  # a link back up is no endless loop
    assert [m.training for m in model.train().modules()] == [True, True, False, False, True]


def test_a_childs_own_state_dict_is_heard():
    class Headless(nn.Linear):
        def state_dict(self, *args, **kwargs):
            state = super().state_dict(*args, **kwargs)
            del state["bias"]
            return state | {"version": np.array(2)}

    assert list(nn.Sequential(Headless(1, 1)).state_dict()) == ["0.weight", "0.version"]


def test_apply_goes_through_the_children_in_order():
    a, b, c = nn.ReLU(), nn.Tanh(), nn.Sigmoid()
    inner = nn.Sequential(a, b)
    model, seen = nn.Sequential(inner, c), []
    model.apply(seen.append)
    assert seen == [a, b, inner, c, model]


LAYERS = [
    lambda: nn.Linear(3, 2),
    lambda: nn.Embedding(4, 2, padding_idx=1),
    lambda: nn.Conv1d(2, 2, 3),
    lambda: nn.Conv2d(2, 2, 3, bias=False),
    lambda: nn.RNN(2, 3),
    lambda: nn.GRU(2, 3, 2),
    lambda: nn.LSTM(2, 3, bidirectional=True),
    lambda: nn.LayerNorm(3),
    lambda: nn.BatchNorm1d(3),
    lambda: nn.BatchNorm2d(3, affine=False),
]


@pytest.mark.parametrize("make", LAYERS)
def test_reset_parameters_gives_a_new_layers_numbers(make):
    mg.seed(5)
    layer = make()
    fresh = layer.state_dict()
    layer.load_state_dict({name: array + 7 for name, array in fresh.items()})
    mg.seed(5)
    layer.apply(lambda m: hasattr(m, "reset_parameters") and m.reset_parameters())
    np.testing.assert_equal(layer.state_dict(), fresh)


def test_a_subclass_starts_from_its_own_reset_parameters():
    class Zeroed(nn.Linear):
        def reset_parameters(self):
            nn.init.constant_(self.weight, 3)

    assert Zeroed(1, 1).weight.item() == 3


@pytest.mark.parametrize("kind", [nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.BatchNorm1d])
def test_so_does_a_subclass_of_a_norm(kind):
    class Tripled(kind):
        def reset_parameters(self):
            nn.init.constant_(self.weight, 3)

    assert Tripled(1, 1).weight.item() == 3


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_running_statistics_stop_when_told_later(wrap):
    norm, x = nn.BatchNorm1d(1), np.array([[1.0], [3.0]])
    run = wrap(lambda x: norm(x).data)
    for _ in range(4):
        run(x)
    before = norm.state_dict()
    norm.track_running_stats = False
    for _ in range(4):
        assert np.allclose(run(x), [[-1], [1]], atol=1e-4)
    np.testing.assert_equal(norm.state_dict(), before)
    norm.eval()
    assert np.allclose(run(x), (x - before["running_mean"]) / before["running_var"] ** 0.5, 1e-4)


def test_a_function_set_on_a_container_is_no_layer():
    model = nn.Sequential({"first": mg.relu})
    model.loss, model.tail = mg.square, nn.Sigmoid()
    model.first = mg.abs  # this one takes a layer's place
    assert len(model) == 2 and model(Value(-3.0)).data == mg.sigmoid(3.0)
    assert model.loss(3.0) == 9


@pytest.mark.parametrize("decorator", [mg.no_grad, mg.no_grad()])
def test_no_grad_covers_a_generator_and_not_its_caller(decorator):
    w = Value(1.0)

    @decorator
    def samples():
        try:
            scale = yield w * 2
            yield w * scale
        except KeyError:
            yield w * 5
        return "done"

    run = samples()
    assert not next(run).requires_grad and (w * 2).requires_grad
    assert repr(run.send(3)) == "Value(3.0, requires_grad=False)"
    assert repr(run.throw(KeyError)) == "Value(5.0, requires_grad=False)"
    with pytest.raises(StopIteration, match="done"):
        next(run)


@pytest.mark.parametrize("how", ["eager", "one function", "a function each"])
def test_two_optimizers_both_step_a_shared_parameter(how):
    shared, a, b = Value(1.0), Value(1.0), Value(1.0)
    first, second = optim.GD([shared, a], lr=0.1), optim.GD([shared, b], lr=0.2)

    def begin():
        (shared**2 + a**2 + b**2).backward()
        first.step()

    def end():
        second.step()

    parts = [mg.jit(begin), mg.jit(end)] if how == "a function each" else [begin, end]

    def step():
        for part in parts:
            part()

    step = mg.jit(step) if how == "one function" else step
    for _ in range(8):
        step()
    assert np.allclose([shared.data, a.data, b.data], [0.4**8, 0.8**8, 0.6**8])
    with pytest.raises(RuntimeError, match="since the last step"):
        second.step()


def test_a_later_optimizer_does_not_reuse_an_old_gradient():
    w, unused = Value(1.0), Value(1.0)
    (w + unused).backward()
    optim.GD([w, unused], lr=0.5).step()
    later = optim.GD([w, unused], lr=0.5)
    (w * 1).backward()
    later.step()
    assert (w.data, unused.data) == (0, 0.5)


@pytest.mark.parametrize("wrap", [lambda f: f, mg.jit])
def test_the_norm_can_be_logged_after_a_step(wrap):
    w = Value([0.0, 0.0])
    optimizer = optim.GD([w], lr=0.1)

    @wrap
    def step():
        (w @ np.array([3.0, 4.0])).backward()
        optimizer.step()
        return nn.utils.clip_grad_norm_([w], np.inf)

    assert [step() for _ in range(4)] == [5] * 4


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.ReLU(True),
        lambda: nn.SiLU(inplace=True),
        lambda: nn.LeakyReLU(0.2, True),
        lambda: nn.LeakyReLU(True),
        lambda: nn.Dropout(0.1, inplace=True),
    ],
)
def test_inplace_is_explained(make):
    with pytest.raises(TypeError, match="leave out.* `inplace`"):
        make()


def test_a_partial_load_gives_the_keys_that_it_passed_over(tmp_path):
    mg.save(tmp_path / "net", {"backbone": nn.Linear(1, 1, False), "head": nn.Linear(1, 1)})
    renamed = {"body": nn.Linear(1, 1, False), "head": nn.Linear(1, 1)}
    missing, unexpected = mg.load(tmp_path / "net", renamed, strict=False)
    assert (missing, unexpected) == (["body.weight"], ["backbone.weight"])


@pytest.mark.parametrize("stride", [13, pytest.param(1, marks=pytest.mark.slow)])
def test_no_changed_bit_gives_other_numbers(tmp_path, stride):
    path, model = tmp_path / "net", nn.Linear(1, 1)
    optimizer = optim.Momentum(model.parameters())
    model([1.0]).backward()
    optimizer.step()
    mg.save(path, model, optimizer)

    def state():
        return model.state_dict(), optimizer.state_dict(), mg.random.stream.get().words.copy()

    content, saved, refused = path.read_bytes(), state(), 0
    places = range(0, len(content), stride)
    for place in places:
        damaged = bytearray(content)
        damaged[place] ^= 1 << place % 7
        path.write_bytes(damaged)
        try:
            mg.load(path, model, optimizer)
        except ValueError:
            refused += 1
        np.testing.assert_equal(state(), saved)
    assert refused > 0.95 * len(places)


@pytest.mark.parametrize("padding_idx", [3, -4])
def test_a_padding_row_that_the_table_lacks_is_refused(padding_idx):
    with pytest.raises(ValueError, match="not one of 3 rows"):
        nn.functional.embedding([0, 2], mg.Value(np.ones((3, 2))), padding_idx)
    with pytest.raises(ValueError, match="not one of 3 rows"):
        nn.Embedding(3, 2, padding_idx)
