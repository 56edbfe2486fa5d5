import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from PIL import Image
from sklearn.linear_model import LogisticRegression

import minigrad as mg
from minigrad import Value, optim


@pytest.fixture
def ax():
    ax = Figure().subplots()
    yield ax
    ax.figure.savefig(io.BytesIO(), format="svg")  # whatever was drawn must render


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_loss_curves(ax):
    w = Value(0.0)
    result = mg.fit(
        lambda y: ((w - y) ** 2).sum(), optim.GD([w], lr=0.25), ([1],), epochs=3, validation=([2],)
    )
    assert result.plot(ax) is ax
    assert [list(line.get_ydata()) for line in ax.lines] == [
        result.losses,
        result.validation_losses,
    ]
    assert (legend(ax), ax.get_yscale()) == (["training", "validation"], "log")


@pytest.mark.parametrize("epochs", [0, 1, 5])
def test_losses_below_zero_are_not_lost_to_a_log_scale(ax, epochs):
    w = Value(0.0)
    mg.plot_losses(mg.fit(lambda: w - 1, optim.GD([w], lr=1), epochs=epochs), ax, label="run")
    assert len(ax.lines[0].get_ydata()) == epochs
    assert ax.get_yscale() == "linear" or not epochs


def test_paths_and_contours_are_those_of_the_loss(ax):
    a, b = Value(2.0, label="a"), Value(1.0, label="b")
    rivals = [optim.GD([a, b], lr=0.05), optim.GD([b, a], lr=0.01)]
    assert mg.plot_descent(lambda: a * a + 5 * b * b, rivals, epochs=20, ax=ax) is ax
    steps = np.arange(21)
    assert_allclose(ax.lines[0].get_data(), [2 * 0.9**steps, 0.5**steps])
    assert_allclose(ax.lines[1].get_data(), [2 * 0.98**steps, 0.9**steps])
    assert legend(ax) == ["GD, rate 0.05", "GD, rate 0.01", "start"]
    contours = ax.collections[0]
    for level, path in zip(contours.levels, contours.get_paths(), strict=True):
        x, y = path.vertices.T
        assert_allclose(x * x + 5 * y * y, level, atol=0.005)


@pytest.mark.parametrize("fails", [False, True])
def test_everything_is_left_as_it_was(ax, fails):
    w = Value([2.0, 1.0], label="w")
    optimizer = optim.Adam([w], lr=0.1)
    (w * w).sum().backward()
    optimizer.step()
    pending = (w * 3).sum()
    pending.backward()
    held, before, state = w.data, w.data.copy(), optimizer.state_dict()

    def loss(x):
        if fails and w.data[0] < 1.5:
            raise KeyError("a bug in the loss")
        return (w * w * x).sum()

    if fails:
        with pytest.raises(KeyError):
            mg.plot_descent(loss, optimizer, ([1, 2],), epochs=10, ax=ax)
    else:
        mg.plot_descent(loss, optimizer, ([1, 2],), epochs=10, ax=ax)
        assert ax.get_ylabel() == "w[1]"
    assert w.data is held
    np.testing.assert_equal((held, optimizer.state_dict()), (before, state))
    pending.backward()
    assert w.grad.tolist() == [6, 6]


def test_a_path_that_diverges_is_named_and_does_not_take_the_view(ax):
    a, b = Value(2.0, label=r"$\oops$"), Value(1.0)
    rivals = {"calm": optim.GD([a, b], lr=0.1), r"$\wild$": optim.GD([a, b], lr=1e6)}
    mg.plot_descent(lambda: a * a + b * b, rivals, ylim=(-3, 3), ax=ax)
    assert legend(ax)[1] == r"$\wild$ (diverged)"
    assert ax.get_xlim() == pytest.approx((-0.5, 2.5)) and ax.get_ylim() == (-3, 3)


def test_a_start_at_the_minimum_of_a_loss_with_holes(ax):
    a, b = Value(0.0), Value(0.0)
    mg.plot_descent(lambda: -mg.sqrt(0.5 - a * a - b * b), optim.GD([a, b], lr=0.1), ax=ax)
    assert ax.get_xlim() == (-1, 1)


def test_bad_optimizers_are_refused():
    a, b, c = Value(1.0), Value(1.0), Value(1.0)
    for optimizers, message in [
        ([], "expected optimizers"),
        ([optim.GD], "expected optimizers"),
        ([optim.GD([a, b, c], lr=0.1)], "holds 3"),
        ([optim.GD([a, b], lr=0.1), optim.GD([a, c], lr=0.1)], "different parameters"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            mg.plot_descent(lambda: a * b, optimizers)


def test_a_compiled_fit_afterwards_follows_the_path_that_was_drawn(ax):
    a, b = Value(2.0), Value(1.0)
    optimizer = optim.Adam([a, b], lr=0.1)

    def loss():
        return a * a + 5 * b * b

    mg.fit(loss, optimizer, epochs=5, jit=True)
    mg.plot_descent(loss, optimizer, epochs=10, ax=ax)
    mg.fit(loss, optimizer, epochs=10, jit=True)
    assert_allclose([a.data, b.data], ax.lines[0].get_xydata()[-1], rtol=1e-12)


def test_one_parameter_gives_the_loss_curve_with_the_steps_on_it(ax):
    w = Value(3.0, label="$w$")
    mg.plot_descent(lambda: (w - 1) ** 2, optim.GD([w], lr=0.25), epochs=3, ax=ax)
    curve, steps, start = (line.get_xydata() for line in ax.lines)
    np.testing.assert_allclose(curve[:, 1], (curve[:, 0] - 1) ** 2)
    assert steps.tolist() == [[3, 4], [2, 1], [1.5, 0.25], [1.25, 0.0625]]
    assert (start.tolist(), ax.get_xlabel(), ax.get_ylabel(), w.data) == (
        [[3, 4]],
        "$w$",
        "loss",
        3,
    )


@pytest.mark.parametrize(
    "inputs, bias, names",
    [(1, True, ("0.weight", "0.bias")), (2, False, ("0.weight[0, 0]", "0.weight[0, 1]"))],
)
def test_axes_name_a_modules_parameters(ax, inputs, bias, names):
    net = mg.nn.Sequential(mg.nn.Linear(inputs, 1, bias))
    optimizer = optim.GD(net.parameters(), lr=0.1)
    mg.plot_descent(lambda: (net(np.ones(inputs)) ** 2).sum(), optimizer, epochs=3, ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == names


def test_metrics_have_a_scale_of_their_own_which_runs_share(ax):
    w = Value(0.0)
    for label in "ab":
        optimizer, metrics = optim.GD([w], lr=0.25), {r"$\w$": lambda: w}
        result = mg.fit(lambda: (w - 1) ** 2, optimizer, epochs=2, metrics=metrics)
        mg.plot_losses(result, ax, label=label)
    ax.figure.canvas.draw()  # which would fail if the name were read as maths
    _, twin = ax.figure.axes
    assert [list(line.get_ydata()) for line in twin.lines] == [[0.5, 0.75], [0.875, 0.9375]]
    texts = [text.get_text() for text in ax.get_legend().get_texts()]
    assert texts == ["a", "b", r"a, $\w$", r"b, $\w$"]


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, lambda x: [Value(v) for v in x]])
def test_a_plain_list_of_losses(ax, kind):
    assert list(mg.plot_losses(kind([4.0, 2.0, 1.0]), ax).lines[0].get_ydata()) == [4, 2, 1]


@pytest.mark.parametrize("bad", [3.0, "12", [[1, 2]], [Value([1.0, 2.0])], {0: 1.0}])
def test_what_is_no_list_of_losses_is_refused(ax, bad):
    with pytest.raises(TypeError, match="one number for each loss"):
        mg.plot_losses(bad, ax)


def rivals_on_four_rows():
    a, b = Value(2.0), Value(1.0)
    rivals = [optim.GD([a, b], lr=0.1), optim.SGD([a, b], lr=0.1)]
    return lambda y: ((a - y) ** 2 + b * b).mean(), rivals, ([0, 1, 2, 3],)


def test_every_step_is_drawn_and_batch_sizes_are_shown(ax):
    mg.plot_descent(*rivals_on_four_rows(), epochs=3, ax=ax)
    assert_allclose(ax.lines[0].get_ydata(), 0.8 ** np.arange(4))
    assert_allclose(ax.lines[1].get_ydata(), 0.8 ** np.arange(13))
    assert legend(ax)[:2] == ["GD, rate 0.1, batch size 4 (all)", "SGD, rate 0.1, batch size 1"]


def test_an_animation_keeps_its_runs_in_step_and_saves_a_gif(tmp_path):
    ax, seen = Figure((2, 2), dpi=40).subplots(), []
    movie = mg.animate_descent(*rivals_on_four_rows(), epochs=1, ax=ax)

    def note(*_):
        seen.append([len(line.get_xdata()) for line in ax.lines[:2]])

    movie.save(tmp_path / "a.gif", progress_callback=note)
    assert seen[:5] == [[1, 1], [1, 2], [1, 3], [1, 4], [2, 5]] and seen[-1] == [2, 5]
    with Image.open(tmp_path / "a.gif") as film:
        assert film.n_frames == 5
    assert "data:image/png" in movie._repr_html_()


POINTS = np.array([[-1.0, -1], [0, 1], [1, -1], [2, 1]])


def edge(ax):
    """The first coordinate of each point on the lines between the regions."""
    lines = [each for each in ax.collections if not getattr(each, "filled", True)]
    return np.concatenate([path.vertices[:, 0] for each in lines for path in each.get_paths()])


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [-1, -1, 1, 1], list("aabb"), np.eye(2)[[0, 0, 1, 1]]])
@pytest.mark.parametrize(
    "model",
    [
        lambda X: X[:, 0] - 0.5,
        lambda X: mg.sigmoid(Value(X[:, :1] - 0.5)),
        lambda X: np.column_stack([1 - X[:, 0], X[:, 0]]),
        lambda X: X[:, 0] > 0.5,
        lambda X: (X[:, 0] > 0.5).astype(int),
    ],
)
def test_the_boundary_is_where_the_choice_changes(ax, model, y):
    assert_allclose(edge(mg.plot_boundary(model, POINTS, y, ax)), 0.5, atol=0.01)
    first_region, _, first_points = ax.collections[:3]
    assert first_region.get_paths()[0].contains_point(POINTS[0])
    assert first_points.get_offsets().tolist() == POINTS[:2].tolist()


def test_a_module_is_drawn_in_eval_mode_and_small_logits_are_not_probabilities(ax):
    net = mg.nn.Sequential(mg.nn.Dropout(0.5), mg.nn.Linear(2, 1))
    net[1].weight.data, net[1].bias.data = [[0.1, 0.0]], [0.45]
    mg.plot_boundary(net, POINTS, [0, 0, 1, 1], ax)
    assert net.training and len(ax.collections) == 3  # one region, and two sets of points


def test_an_estimator_with_a_frame_and_three_classes(ax):
    frame = pd.DataFrame({"u": [0, 0, 1, 1, 2, 2], "v": [0, 1] * 3})
    model = LogisticRegression().fit(frame, y := list("aabbcc"), sample_weight=[1e4] * 6)
    mg.plot_boundary(model, frame, y, ax)
    assert_allclose(abs(edge(ax) - 1), 0.5, atol=0.06)
    assert (legend(ax), ax.get_xlabel()) == (list("abc"), "u")


@pytest.mark.parametrize(
    "model, X, y, message",
    [
        (np.sum, np.ones((4, 3)), [0, 0, 1, 1], "two columns"),
        (np.sum, POINTS, [0, 1], "a class in y for each row"),
        (np.sum, POINTS * np.nan, [0, 0, 1, 1], "NaN"),
        (lambda X: X[0], POINTS, [0, 0, 1, 1], "an output for each row"),
        (lambda X: X[:, 0], POINTS, [0, 1, 2, 2], "3 classes"),
        (lambda X: X * np.nan, POINTS, [0, 0, 1, 1], "only NaN"),
        (3, POINTS, [0, 0, 1, 1], "a module, a function"),
    ],
)
def test_what_has_no_boundary_is_refused(model, X, y, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mg.plot_boundary(model, X, y)


def test_a_categorical_column_keeps_its_own_order(ax):
    y = pd.Series(pd.Categorical.from_codes([0, 0, 1, 1], ["low", "high"]))
    mg.plot_boundary(lambda X: X[:, 0] - 0.5, POINTS, y, ax)
    first_region, _, first_points = ax.collections[:3]
    assert first_region.get_paths()[0].contains_point(first_points.get_offsets()[0])
    assert legend(ax) == ["low", "high"]


def test_rows_with_other_labels_are_not_paired_by_position():
    with pytest.raises(ValueError, match="y.loc"):
        mg.plot_boundary(np.sum, pd.DataFrame(POINTS), pd.Series([0, 0, 1, 1], [3, 2, 1, 0]))
