"""Random programs over arrays or Values, drawn from a seed."""

import random
from typing import NamedTuple

import numpy as np

import minigrad as mg
from minigrad.core import overridables

LENGTHS = [1, 2, 3, 4, 5, 7, 8, 16, 17, 33, 70]
AWKWARD = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e-30, -1e-42, 1e30, -3e38, 88.0, -100.0]
SMOOTH = [np.tanh, mg.sigmoid, np.sin, np.cos, np.arctan, np.negative, mg.softplus, mg.gelu, mg.erf]
KINKED = [np.abs, mg.relu]
WILD = [
    *(np.exp, np.log, np.sqrt, np.expm1, np.log1p, np.square, np.reciprocal, np.sign, np.floor),
    *(np.log2, np.log10, np.sinh, np.cosh, np.arcsin, np.arccosh, np.tanh, np.sin, np.cos, mg.erf),
]


class Step(NamedTuple):
    function: object
    operands: list  # positions among the inputs and the earlier results
    adds_up: bool = False  # its error is relative to the same sum over absolute values


def array(rng, shape, dtype, awkward):
    """Random entries, sometimes with odd strides."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    result = np.array(numbers.normal(size=shape), dtype)
    if awkward:
        odd = numbers.random(shape) < 0.15
        result[odd] = numbers.choice(AWKWARD, shape)[odd]
    layout = rng.random()
    if shape and layout < 0.15:
        return np.repeat(result, 2, axis=-1)[..., ::2]
    return result.T.copy().T if layout < 0.3 else result


class Program:
    """`awkward` allows empty arrays, NaN, infinities, extreme numbers and ops with poles."""

    def __init__(self, seed, dtype, awkward, length=12, lengths=LENGTHS):
        self.lengths = lengths
        self.rng, self.dtype, self.awkward = random.Random(seed), dtype, awkward
        self.inputs, self.steps, self.values = [], [], []
        self._new(self._shape())
        makers = [self._unary, self._binary, self._binary, self._reduction, self._product]
        makers += [self._view, self._view, self._index, self._join, self._assignment]
        with np.errstate(all="ignore"):
            while len(self.steps) - len(self.inputs) < length:
                position = self.rng.randrange(max(0, len(self.values) - 4), len(self.values))
                step = self.rng.choice(makers)(position, np.shape(self.values[position]))
                result = step and step.function(*(self.values[i] for i in step.operands))
                if step and np.size(result) < 40_000:
                    self.steps.append(step)
                    self.values.append(result)

    def __call__(self, *inputs):
        """Every input and result, in order."""
        given, values = iter(inputs), []
        for step in self.steps:
            values.append(
                step.function(*(values[i] for i in step.operands)) if step else next(given)
            )
        return values

    def _length(self):
        return 0 if self.awkward and self.rng.random() < 0.03 else self.rng.choice(self.lengths)

    def _shape(self):
        return tuple(self._length() for _ in range(self.rng.choice([0, 1, 2, 2, 2, 3])))

    def _new(self, shape):
        self.inputs.append(array(self.rng, shape, self.dtype, self.awkward))
        self.steps.append(None)
        self.values.append(self.inputs[-1])
        return len(self.values) - 1

    def _partner(self, shape):
        """An earlier value of this shape, or a new one that broadcasts to it."""
        same = [i for i, value in enumerate(self.values) if np.shape(value) == shape]
        if same and self.rng.random() < 0.5:
            return self.rng.choice(same)
        shape = shape[self.rng.randint(0, len(shape)) :] if self.rng.random() < 0.5 else shape
        return self._new(tuple(1 if self.rng.random() < 0.2 else n for n in shape))

    def _unary(self, x, shape):
        return Step(self.rng.choice(WILD + KINKED if self.awkward else SMOOTH), [x])

    def _binary(self, x, shape):
        choices = [np.add, np.subtract, np.multiply, lambda a, b: a * 0.3 - b]
        if self.awkward:
            choices += [
                np.divide,
                np.maximum,
                np.minimum,
                np.power,
                lambda a, b: np.where(a > b, a, 2),
            ]
        else:
            choices += [lambda a, b: a / (2 + b**2), lambda a, b: (1.5 + np.tanh(a)) ** np.tanh(b)]
            choices += [lambda a, b: np.where(a > 0.1234, np.log(a), b), np.logaddexp]
        return Step(self.rng.choice(choices), [x, self._partner(shape)])

    def _reduction(self, x, shape):
        axes = tuple(axis for axis in range(-len(shape), 0) if self.rng.random() < 0.6)
        keep, choice = self.rng.random() < 0.5, self.rng.random()
        if choice < 0.6 or 0 in shape or not axes:
            return Step(lambda a: np.sum(a, axis=axes, keepdims=keep), [x], adds_up=True)
        if self.awkward:
            function = np.max if choice < 0.8 else np.min
            return Step(lambda a: function(a, axis=axes, keepdims=keep), [x])
        function = self.rng.choice([mg.softmax, mg.log_softmax, mg.logsumexp, np.mean, np.var])
        return Step(lambda a: function(a, axis=axes[0]), [x])

    def _product(self, x, shape):
        if not shape:
            return None
        batch, free = self.rng.choice([(), (), shape[:-2]]), self._length()
        if self.rng.random() < 0.15:
            return Step(np.matmul, [x, self._new(shape[-1:])], adds_up=True)
        if self.rng.random() < 0.4:
            return Step(lambda a, b: a @ b.mT, [x, self._new((*batch, free, shape[-1]))], True)
        if self.rng.random() < 0.5 and len(shape) > 1:
            return Step(lambda a, b: b.mT @ a, [x, self._new((*batch, shape[-2], free))], True)
        return Step(np.matmul, [x, self._new((*batch, shape[-1], free))], adds_up=True)

    def _view(self, x, shape):
        order, rng = self.rng.sample(range(len(shape)), len(shape)), self.rng
        index = tuple(
            slice(rng.choice([None, 1]) if n > 2 else None, None, rng.choice([1, 1, 2, 3, -1, 5]))
            for n in shape
        )
        choices = [
            lambda a: np.transpose(a, order),
            lambda a: np.reshape(a, [shape[i] for i in order]),
            lambda a: np.reshape(a, -1),
            lambda a: overridables.gather(a, index),
            lambda a: np.broadcast_to(a, (3, *shape)),
        ]
        return Step(rng.choice(choices), [x])

    def _fancy(self, shape):
        count, rng = self.rng.choice([1, 3, 20]), self.rng

        def item(n):
            numbers = np.array([rng.randrange(-n, n) for _ in range(count)])
            return rng.choice(
                [
                    numbers,
                    numbers,
                    numbers[:, None],
                    int(numbers[0]),
                    slice(None),
                    slice(None, None, 2),
                ]
            )

        items = [item(n) for n in shape[: rng.randint(1, len(shape))]]
        if rng.random() < 0.3:
            items.insert(rng.randint(0, len(items)), None)
        return tuple(items)

    def _index(self, x, shape):
        if not shape or 0 in shape:
            return None
        index = self._fancy(shape)
        return Step(lambda a: overridables.gather(a, index), [x])

    def _assignment(self, x, shape):
        if not shape or 0 in shape:
            return None
        index = self._fancy(shape)
        piece = self._new(np.empty(shape)[index].shape)
        if self.rng.random() < 0.5:
            return Step(lambda a, b: overridables.put(a, index, b), [x, piece])
        return Step(
            lambda a, b: a + overridables.scatter_add([b], [index], shape), [x, piece], True
        )

    def _join(self, x, shape):
        axis, other = self.rng.randint(0, len(shape)), self._new(shape)
        function = np.stack if axis == len(shape) or self.rng.random() < 0.5 else np.concatenate
        return Step(lambda a, b: function([a, b, a], axis=axis), [x, other])


class Looped:
    """A random program as the body of a loop, which may be in a batch or in another loop.

    Each of its inputs is a carry, an array with a row for each step, or shared by all steps.
    """

    def __init__(self, seed, dtype):
        self.rng = rng = random.Random(seed)
        lengths = rng.choice([[1, 2, 3], [1, 2, 3, 4, 5, 7], [2, 3, 8, 17]])
        self.body = Program(seed, dtype, awkward=False, length=6, lengths=lengths)
        self.roles = [
            "carry",
            *(rng.choice(["carry", "x", "shared"]) for _ in self.body.inputs[1:]),
        ]
        self.steps, self.reverse = rng.choice([3, 5, 6]), rng.random() < 0.3
        self.form = rng.choice(["scan", "scan", "while", "nested"])
        has_batch = rng.random() < 0.4
        self.axes = [0 if has_batch and rng.random() < 0.6 else None for _ in self.roles]
        self.inputs = [
            array(rng, (3,) * (axis == 0) + (self.steps,) * (role == "x") + x.shape, dtype, False)
            for x, role, axis in zip(self.body.inputs, self.roles, self.axes)
        ]

    def __call__(self, *inputs):
        return (mg.vmap(self._loop, tuple(self.axes)) if 0 in self.axes else self._loop)(*inputs)

    def _loop(self, *inputs):
        first, xs = (
            [x for x, r in zip(inputs, self.roles) if r == role] for role in ("carry", "x")
        )

        def step(carries, rows):
            given = {"carry": iter(carries), "x": iter(rows)}
            args = (next(given[r]) if r in given else x for x, r in zip(inputs, self.roles))
            *_, other, last = map(np.tanh, self.body(*args))
            return [np.sin(carry + np.mean(last)) for carry in carries], other

        def scan(carries, _=None):
            return mg.scan(step, carries, xs, self.steps, self.reverse)

        if self.form == "while":
            turns = self.steps - 2 * (np.sum(first[0]) > 0)

            def turn(state):
                rows = [mg.take(x, state[0] % self.steps, axis=0) for x in xs]
                return state[0] + 1, step(state[1], rows)[0]

            return mg.while_loop(lambda state: state[0] < turns, turn, (0, first), 9)[1]
        carries, ys = scan(first) if self.form == "scan" else mg.scan(scan, first, length=3)
        return [*carries, ys]


def assert_step_agrees(step, operands, result):
    """One op's compiled result against NumPy's on the same operands, so that errors cannot grow."""
    with np.errstate(all="ignore"):
        expected = np.asarray(step.function(*operands))
        scale = np.abs(step.function(*map(np.abs, operands)) if step.adds_up else expected)
        limits, result = np.finfo(expected.dtype), np.asarray(result)
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        close = np.abs(result - expected) <= 8 * limits.eps * scale + limits.tiny
        if step.adds_up:  # NumPy adds some axes term by term, and may be the one that is out
            exact = step.function(*(np.asarray(x, np.float64) for x in operands))
            close |= np.abs(result - exact) <= 8 * limits.eps * scale
        same = (result == expected) | (np.isnan(result) & np.isnan(expected))
        # Whether a sum overflows on its way, and to what, depends on the order of its terms.
        overflows = step.adds_up & np.isinf(scale)
        assert np.all((close & np.isfinite(scale)) | same | overflows), (result, expected)


def packed_products(seed):
    """Exact products by a B that is large enough to be packed, in several layouts."""
    rng, dtype = np.random.default_rng(seed), [np.float32, np.float64][seed % 2]
    rows, columns = rng.integers(2, 40), int(2 ** rng.uniform(1, 9))
    depth = 9000 // columns + rng.integers(1, 300)
    shapes = (rows, depth), (depth, columns), (columns, depth), (2 * depth, columns + 1)

    def products(a, b, b_t, larger):
        return [a @ b, a @ b_t.T, a[::-1] @ larger[::2, :0:-1], a @ larger[depth:, 1:]]

    return products, [rng.integers(-4, 5, shape).astype(dtype) for shape in shapes]
