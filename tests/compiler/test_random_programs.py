import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st

import minigrad as mg
from minigrad.core.trees import leaves
from tests.compiler.native import compiled_result, in_loops
from tests.compiler.programs import Looped, Program, assert_step_agrees

seeds = st.integers(0, 2**32)
dtypes = st.sampled_from([np.float32, np.float64])
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def check_awkward(seed, dtype):
    program = Program(seed, dtype, awkward=True)
    values = compiled_result(program, *program.inputs)
    for step, result in zip(program.steps, values):
        if step:
            assert_step_agrees(step, [values[i] for i in step.operands], result)


def check_gradients(seed):
    program = Program(seed, np.float64, awkward=False)

    def loss_and_gradients(*inputs):
        leaves = [mg.Value(array) for array in inputs]
        loss = sum(np.tanh(value).sum() for value in program(*leaves)[-3:])
        loss.backward()
        return [loss.data, *(leaf.grad for leaf in leaves)]

    plain = loss_and_gradients(*program.inputs)
    if any(0 < np.max(np.abs(x), initial=0) < 1e-7 for x in plain):
        # No trace can foretell a result that is mostly rounding, so `jit` may run it plainly.
        compiled = mg.jit(loss_and_gradients)
        results = [compiled(*program.inputs) for _ in range(4)][-1]
    else:
        results = compiled_result(loss_and_gradients, *program.inputs)
    for result, expected in zip(results, plain):
        assert type(result) is type(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-8)


def check_loop(seed):
    looped = Looped(seed, np.float64)

    def loss(*inputs):
        results = looped(*inputs)
        return sum(np.sin(result).sum() for result in results), results

    function = mg.value_and_grad(loss, tuple(range(len(looped.inputs))), has_aux=True)
    plain = function(*looped.inputs)
    if max(np.max(np.abs(gradient)) for gradient in plain[1]) > 1e5:
        reject()  # the loop is chaotic, and blows up any difference in rounding
    results = in_loops(function, *looped.inputs)
    for result, expected in zip(leaves(results), leaves(plain), strict=True):
        assert type(result) is type(expected)
        np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-8)


@given(seeds, dtypes)
def test_each_op_agrees_with_numpy_on_awkward_arrays(target, seed, dtype):
    check_awkward(seed, dtype)


@given(seeds)
def test_losses_and_gradients_agree_with_eager(target, seed):
    check_gradients(seed)


@pytest.mark.parametrize("seed", [0, 1, 106])
def test_programs_agree_on_each_processor_and_among_threads(every_target, eager_threads, seed):
    check_awkward(seed, np.float32)


@pytest.mark.slow
@given(seeds, dtypes)
def test_kernels_split_among_threads_agree(eager_threads, seed, dtype):
    check_awkward(seed, dtype)
    check_gradients(seed)


@given(seeds)
def test_loops_and_batches_agree_with_eager(seed):
    check_loop(seed)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_loops_agree_on_each_processor_and_among_threads(every_target, eager_threads, seed):
    check_loop(seed)


@pytest.mark.slow
@given(seeds, dtypes)
def test_programs_agree_in_other_layouts(eager_layouts, seed, dtype):
    check_awkward(seed, dtype)
    check_gradients(seed)
