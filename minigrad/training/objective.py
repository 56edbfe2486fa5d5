"""The loss over all the rows, at any parameters, with no trace left of having asked."""

import contextlib
import math
import random as pythons_random
from collections.abc import Iterator
from typing import Any

import numpy as np

from .. import random
from ..core.arrays import unboxed
from ..core.interrupts import completely
from ..jit import disable_jit
from ..optim import LBFGS, AdamW, Optimizer
from ..optim.curvature import Point
from ..optim.lbfgs import as_vector
from ..optim.quasi_newton import held
from ..transforms.derivatives import gradients
from .data import Columns
from .epochs import Epochs
from .snapshot import Snapshot
from .steps import scalar_of

_MOST_ROWS, _MOST_ENTRIES = 4096, 2**16  # at once, where training is in mini-batches


def sign_of(optimizer: Optimizer) -> int:
    """-1 if the optimizer climbs."""
    return -1 if optimizer.param_groups[0].get("maximize") else 1


class Objective:
    """What a run's optimizer descends, as a function of one float64 vector."""

    def __init__(self, run: Epochs, with_slopes: bool = True) -> None:
        self.run, self.sign, optimizer = run, sign_of(run.optimizer), run.optimizer
        groups = [g for g in optimizer.param_groups if g["lr"]] or optimizer.param_groups
        decays = {
            param: 0 if isinstance(optimizer, AdamW) else group.get("weight_decay", 0)
            for group in groups
            for param in group["params"]
            if param.requires_grad and bool(group.get("maximize")) == (self.sign < 0)
        }
        self.params, sizes = list(decays), [param.size for param in decays]
        self.decay, self.ends = np.repeat(list(decays.values()), sizes), np.cumsum(sizes)[:-1]
        self.box = optimizer._problem(self, self.params) if isinstance(optimizer, LBFGS) else None
        self.batches: list[tuple[float, Columns]] = []  # each with its share of the rows
        self.state = run.steps.models.guard(Snapshot(optimizer.params))
        self.draws = random.stream.get().words, np.random.get_state(), pythons_random.getstate()
        loss_fn, params = run.steps.loss_fn, self.params

        def with_gradient(*batch: np.ndarray) -> tuple[Any, Any]:
            loss = loss_fn(*batch)
            return scalar_of(loss), gradients(loss, params) if with_slopes else [0.0]

        self.with_gradient = run.runner.aside(with_gradient)

    def place_in(self, snapshot: Snapshot) -> np.ndarray:
        return as_vector(snapshot.data.get(param, self.state.data[param]) for param in self.params)

    @contextlib.contextmanager
    def tried(self) -> Iterator[Point]:
        """A block in which it may be called. Gives the point where the run stands."""
        try:
            with disable_jit(), np.errstate(all="ignore"):
                yield self._start()
        finally:
            completely(self._restore)

    def _start(self) -> Point:
        """Cut the rows into few batches, unless the loss works only on those it was trained on."""
        rows, size, columns = self.run.rows, self.run.batch_size, self.run.columns
        most = _MOST_ENTRIES * rows // max(1, sum(column.size for column in columns))
        count = math.ceil(rows / max(size, min(most, _MOST_ROWS)))
        larger = [slice(start, None, count) for start in range(count)]
        for parts in (larger, (slice(start, start + size) for start in range(0, rows, size))):
            self.batches = [
                (
                    len(range(rows)[part]) / rows,
                    tuple(np.ascontiguousarray(x[part]) for x in columns),
                )
                for part in parts
            ]
            here = self(self.place_in(self.state))
            if here.level < math.inf:
                break
        return here

    def _restore(self) -> None:
        """Undo a run of the loss, so that the next has the same buffers and dropout masks."""
        self.state.restore()
        random.stream.get().words = self.draws[0]
        np.random.set_state(self.draws[1])
        pythons_random.setstate(self.draws[2])

    def __call__(self, place: np.ndarray) -> Point:
        self._restore()
        if self.box:
            place = np.clip(place, self.box.low, self.box.high)
        for param, part in zip(self.params, np.split(place, self.ends)):
            param.assign(unboxed(part.reshape(param.shape).copy()))
        level, gradient = self.decay @ place**2 / 2, self.decay * place
        try:
            for share, batch in self.batches:
                loss, grads = self.with_gradient(*batch)
                level += self.sign * share * loss
                gradient += self.sign * share * as_vector(grads)
        except Exception:  # such as a matrix that is no longer positive definite
            level = math.inf
        if self.box:
            gradient[held(self.box, place, -gradient)] = 0
        is_finite = math.isfinite(level) and np.isfinite(gradient).all()
        return Point(place, float(level) if is_finite else math.inf, gradient)
