"""`fit`'s metrics and `drop_last`, and the schedules that need more of it than a count."""

import numpy as np
import pytest

import minigrad as mg
from minigrad import Value, nn, optim

X = np.random.default_rng(0).normal(size=(10, 2))
JIT = pytest.mark.parametrize("jit", [False, True])


@JIT
@pytest.mark.parametrize("validation", [None, X[:3]], ids=["training", "validation"])
def test_metrics_are_taken_in_eval_mode_with_no_graph_and_change_nothing(validation, jit, capsys):
    def run(**options):
        mg.seed(0)
        net = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Dropout())
        metrics = {
            "rows": len,
            "training": lambda x: net.training or net(x).requires_grad,
            "mean": lambda x: net(x).mean() + 0 * mg.random.normal(),
        }
        optimizer = optim.Adam(net.parameters(), lr=0.1)
        options |= {"metrics": metrics} if options else {}
        options |= {"epochs": 3, "batch_size": 5, "validation": validation, "jit": jit}
        return mg.fit(lambda x: (net(x) ** 2).mean(), optimizer, X, **options), net

    (plain, _), (result, net) = run(), run(progress=True)
    rows = X if validation is None else validation
    assert net.training and result.losses == pytest.approx(plain.losses) and plain.metrics == {}
    assert result.metrics["rows"] == [len(rows)] * 3 and result.metrics["training"] == [0] * 3
    assert result.metrics["mean"][-1] == pytest.approx(net.eval()(rows).mean().data)
    assert f"rows {len(rows)}, training 0, mean" in capsys.readouterr().err


@pytest.mark.parametrize(
    "metrics, message",
    [([len], "dict of functions"), ({"m": lambda x: x}, r"'m'.*\(10, 2\)"), ({"m": print}, "None")],
)
def test_bad_metrics_are_named(metrics, message):
    w = Value(1.0)
    with pytest.raises((TypeError, ValueError), match=message):
        mg.fit(lambda x: w * w, optim.GD([w]), X, metrics=metrics)


@JIT
def test_drop_last(jit):
    w = Value(0.0)
    optimizer = optim.GD([w], lr=1.0)
    result = mg.fit(
        lambda x: w * len(x), optimizer, X, epochs=2, batch_size=4, drop_last=True, jit=jit
    )
    assert (w.data, result.losses) == (-16, [-20, -100])  # a total, as if of all ten rows
    for size, lengths in [(4, [4, 4]), (5, [5, 5]), (11, [10])]:
        assert [len(x) for (x,) in mg.batches(X, size, drop_last=True)] == lengths


@pytest.mark.parametrize("validation, rate", [(None, 1.0), ([-1.0], 0.125)])
def test_a_plateau_is_judged_by_the_validation_loss_if_there_is_one(validation, rate):
    w = Value(-1.0)
    optimizer = optim.GD([w], lr=1.0)
    schedule = optim.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    mg.fit(
        lambda x: (w * x).sum(),
        optimizer,
        [1.0],
        epochs=4,
        schedule=schedule,
        validation=validation,
    )
    assert optimizer.lr == rate


def test_a_cycle_counts_epochs_under_fit():
    w = Value(1.0)
    optimizer = optim.Adam([w])

    def run(**length):
        schedule = optim.OneCycleLR(optimizer, 0.1, **length)
        return schedule, mg.fit(
            lambda x: w * w, optimizer, X, epochs=5, batch_size=4, schedule=schedule
        )

    with pytest.raises(ValueError, match="total_steps=5"):
        run(epochs=5, steps_per_epoch=3)
    assert "made 5 of its 15 steps" in run(total_steps=15)[1].reason
    schedule = run(total_steps=5)[0]
    assert optimizer.lr == pytest.approx(0.1 / 25 / 1e4)
    with pytest.raises(ValueError, match="over after 5 steps"):
        schedule.step()


@pytest.mark.filterwarnings("ignore:.*the loss grew")  # it does, at the top of the cycle
@pytest.mark.parametrize("stop", [0, 4])
@pytest.mark.parametrize(
    "rule, kind, args",
    [
        (optim.Adam, optim.OneCycleLR, (0.5, 10)),
        (optim.Adagrad, optim.ReduceLROnPlateau, ("max", 0.5, 2)),
        (optim.Adadelta, optim.ReduceLROnPlateau, ("min", 0.5, 1, 0.5)),
    ],
)
def test_a_checkpoint_resumes_them(rule, kind, args, stop, tmp_path):
    def run(epochs, resume=False):
        mg.seed(0)
        net = nn.Linear(2, 1)
        parts = {"optimizer": (optimizer := rule(net.parameters()))}
        parts["schedule"] = schedule = kind(optimizer, *args)
        if resume:
            mg.load(tmp_path / "run", net, **parts)
        losses = mg.fit(
            lambda: (net(X) ** 2).mean(), optimizer, epochs=epochs, schedule=schedule, jit=False
        ).losses
        mg.save(tmp_path / "run", net, **parts)
        return losses

    assert run(10) == run(stop) + run(10 - stop, resume=True)
