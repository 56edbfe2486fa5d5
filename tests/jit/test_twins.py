"""Two equal models go through the same random history. Only one of them ever compiles."""

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

import minigrad as mg
from minigrad import nn, optim
from minigrad.core.modes import switched
from minigrad.core.trees import leaves
from minigrad.nn import functional as F
from tests.jit.visitor import Visitor

OPTIMIZERS = [optim.GD, optim.Momentum, optim.RMSprop, optim.AdamW]
seeds = st.integers(0, 1000)


class World:
    def __init__(self, optimizer, wrap):
        mg.seed(0)
        self.models = [Net(), Net()]
        params = [param for model in self.models for param in model.parameters()]
        self.optimizer = optimizer(params, lr=0.01)
        self.schedule = optim.ExponentialLR(self.optimizer, 0.9)
        self.config, self.shift, self.kept = {"penalty": 0.1}, np.zeros(3), []
        self.saved = self.models[0].state_dict()
        self.step, self.predict, self.accumulate = map(
            wrap, (self._step, self._predict, self._accumulate)
        )
        self.wrap, self.visitor = wrap, Visitor()
        self.look = wrap(self._look)

    def _look(self, model, x):
        """Waits for the other thread, and then reads the model."""
        x = self.visitor.pause(x)
        return model.last(model.first(x))

    def _predict(self, model, x):
        return model(x - np.tanh(self.shift))

    def _accumulate(self, model, x, labels, weight=1.0):
        logits = self._predict(model, x)
        loss = (
            weight * F.cross_entropy(logits, labels) + self.config["penalty"] * (logits**2).mean()
        )
        loss.backward()
        return loss

    def _step(self, *args):
        loss = self._accumulate(*args)
        self.optimizer.step()
        return loss


class Net(nn.Module):
    def __init__(self):
        self.first, self.last = nn.Linear(3, 5, dtype=np.float64), nn.Linear(5, 2, dtype=np.float64)
        self.dropout, self.norm = nn.Dropout(0.3), nn.BatchNorm1d(2, dtype=np.float64)
        self.activation = mg.tanh

    def forward(self, x):
        logits = self.last(self.dropout(self.activation(self.first(x))))
        return logits + 0.1 * self.norm(logits.detach())


class Twins(RuleBasedStateMachine):
    @initialize(optimizer=st.sampled_from(OPTIMIZERS))
    def begin(self, optimizer):
        self.worlds = [World(optimizer, mg.jit), World(optimizer, lambda f: f)]
        self.streams = [mg.random.Stream(mg.random.SHARED.words) for _ in self.worlds]
        self.batch(0, 4, "d", False)
        self.which, self.weight = 0, 1.0

    def both(self, action):
        for world, stream in zip(self.worlds, self.streams):
            with switched(mg.random.stream, stream):
                action(world)

    def call(self, name, times=1):
        def action(world):
            args = (self.x, self.labels, self.weight)[: 1 if "predict" in name else 3]
            world.kept.append(getattr(world, name)(world.models[self.which], *args))

        for _ in range(times):
            self.both(action)

    @rule(
        name=st.sampled_from(["step", "step", "_step", "predict", "accumulate"]),
        times=st.integers(1, 4),
    )
    def run(self, name, times):
        self.call(name, times)

    @rule(change=st.integers(0, 15), number=st.floats(0.01, 0.5), afresh=st.booleans())
    def another_thread_reads_and_writes(self, change, number, afresh):
        """In the middle of a call, be it traced or compiled, it trains and makes a change."""

        def action(world):
            model, stream = world.models[self.which], mg.random.stream.get()

            def visit():
                with switched(mg.random.stream, stream):
                    seen = [p.raw for p in model.parameters()]
                    seen += leaves([world.optimizer.state, world.optimizer.lr, world.shift])
                    assert {type(x) for x in seen} <= {np.ndarray, float, np.float64, int}
                    world.kept += model.state_dict().values()
                    world._step(model, self.x, self.labels)
                    world.step(model, self.x, self.labels)
                    self.change(world, model, change, number)

            world.look = world.wrap(world._look) if afresh else world.look
            for _ in range(3):
                with world.visitor.visiting(visit):
                    world.look(model, self.x)
            world.kept.append(world.look(model, self.x))

        self.both(action)

    @rule()
    def predict_without_a_graph(self):
        with mg.no_grad():
            self.call("predict", 2)

    @rule(
        seed=seeds, rows=st.sampled_from([4, 7]), dtype=st.sampled_from("df"), strided=st.booleans()
    )
    def batch(self, seed, rows, dtype, strided):
        rng = np.random.default_rng(seed)
        self.x = rng.normal(size=(rows, 6)).astype(dtype)[:, ::2]
        self.x, self.labels = self.x if strided else self.x.copy(), rng.integers(2, size=rows)

    @rule(change=st.integers(0, 17), number=st.floats(0.01, 0.5))
    def change_then_step(self, change, number):
        self.both(lambda world: self.change(world, world.models[self.which], change, number))
        self.which ^= change == 16
        self.weight = number if change == 17 else self.weight
        self.call("step", 2)

    def change(self, world, model, change, number):
        weight = model.first.weight
        match change:
            case 0:
                world.optimizer.lr = number / 10
            case 1:
                world.schedule.step()
            case 2:
                model.train(not model.training)
            case 3:
                weight.data = np.full(weight.shape, number) + np.eye(5, 3)
            case 4:
                weight.data -= number
            case 5:
                weight.data[0, 0] = number
            case 6:
                model.load_state_dict(world.saved)
            case 7:
                world.optimizer.load_state_dict(world.optimizer.state_dict())
            case 8:
                model.first = nn.Linear(3, 5, dtype=np.float64)
            case 9:
                weight.requires_grad = not weight.requires_grad
            case 10:
                world.config["penalty"] = number
            case 11:
                world.shift[:] = number
            case 12:
                world.shift = np.full(3, -number)
            case 13:
                model.activation = mg.sigmoid if model.activation is mg.tanh else mg.tanh
            case 14:
                world.optimizer.zero_grad()
            case 15:
                world.kept += [weight.data, weight.grad, weight.detach()]

    @invariant()
    def twins_agree(self):
        def numbers(world):
            values = [v for model in world.models for v in (*model.parameters(), *model.buffers())]
            values = [item for item in values + world.kept if isinstance(item, mg.Value)]
            arrays = [item for item in world.kept if isinstance(item, np.ndarray)]
            grads = [
                v.node.grad
                for v in values
                if type(v.node) is mg.engine.graph.Leaf and v.node.grad is not None
            ]
            return [
                *(v.raw for v in values),
                *arrays,
                *grads,
            ]  # .data would hide sharing, by copying

        for ours, expected in zip(*map(numbers, self.worlds), strict=True):
            np.testing.assert_allclose(ours, expected, rtol=1e-6, atol=1e-7)


TestTwins = pytest.mark.slow(Twins.TestCase)
TestTwins.settings = settings(max_examples=settings().max_examples // 3, stateful_step_count=25)
