"""Complex intermediates give NumPy's numbers, and the derivatives of those, or a clear error."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import minigrad as mg
from minigrad import Value, optim
from minigrad.ops.registry import FUNCTIONS
from tests.ops.samples import sweep
from tests.ops.test_ops import differences

pytestmark = pytest.mark.filterwarnings("error")

C = np.array([1 + 2j, -0.5 + 0.3j, -2 - 1j, 0.7j])
P = np.array([0.6, -1.3, 0.9, 1.7])
W = Value(P)


def written(v):
    z = 2 + 1j * v
    alias, head = z, z[:2]
    z += C
    z[1:] = z[:-1]
    z[3] = v[0]
    head *= v[2] + 1j
    z.real[0] = v[1]
    return alias


def summed_up(v):
    total = 0
    for entry in v:
        total += np.exp(1j * entry)
    return total


def in_a_loop(v):
    def step(total, c):
        damped = np.fft.ifft(np.fft.fft(total) * np.exp(C / 9 * c)).real
        return damped / 2 + abs(v + c * 1j) + np.fft.fft(total).imag / 9, None

    return mg.scan(step, v, np.linspace(0.1, 1, 40))[0]


USES = {
    "a number": lambda v: (v * 1j + 2j * v[0] - (3 + 1j)) / (1 - 2j) + np.complex128(2j) / v,
    "an array": lambda v: (C * v + v * C - C / v) / (v + C) + (C - v),
    "exp, log and sqrt": lambda v: np.exp(1j * v) + np.log(v * C) + np.sqrt(v * C),
    "the real axis": lambda v: np.sqrt(v + 0j) + np.log(v + 0j) + (v + 0j) ** 0.3,
    "powers": lambda v: C**v + v**C + (v * C) ** (v + 1j) + (v * C) ** -5 + (v * C) ** 0,
    "a square at 0": lambda v: ((v - P) * C) ** 2 + abs((v - P) * C) ** 2,
    "parts": lambda v: (v * C).real * (v + C).imag + np.angle(v * C, deg=True) * (v * C).conj(),
    "of reals": lambda v: v.real + v.imag + v.conj() * np.angle(v) + np.real(v) - np.imag(v),
    "sums": lambda v: (v * C).sum() + np.mean(v * C, axis=0) + np.cumsum(-(v * C)),
    "indices": lambda v: (v * C)[[0, 0, 3]] + (v * C)[1] + np.where(v > 0, v, 1j)[1:],
    "joining": lambda v: np.stack([v, C, v * C]).T.reshape(-1) + np.concatenate([C, v * 1j, v]),
    "products": lambda v: np.outer(C, v) @ (v + C) + v @ C + np.dot(C, v) + np.vecdot(v * C, C),
    "writes": written,
    "a running sum": summed_up,
    "a loop": in_a_loop,
    "fft": lambda v: np.fft.ifft(np.fft.fft(v, 7) ** 2, 5, norm="ortho"),
    "rfft": lambda v: np.fft.irfft(np.fft.rfft(v) * C[:3]) + np.fft.irfft(v * C, 5)[1:],
    "fft2": lambda v: np.fft.ifft2(np.fft.fft2(np.outer(v, C[:3])) ** 2),
    "rfft2": lambda v: np.fft.irfft2(np.fft.rfft2(np.outer(v, v[:3])) * v[0] * C[:2], (3, 5)),
}


def loss_of(use):
    def loss(v):
        z = use(v)
        return np.sum(np.sin(z.real / 9) + np.cos(z.imag / 7 + 1))

    return loss


@pytest.mark.parametrize("name", USES)
def test_values_and_two_derivatives(name):
    use, loss = USES[name], loss_of(USES[name])
    assert_allclose(use(Value(P)).data, use(P), rtol=1e-12, atol=1e-14, strict=True)
    slopes = np.ravel(list(differences(loss, [P])))
    bends = list(differences(lambda p: list(differences(loss, [p], 1e-4)), [P], 1e-4))
    assert_allclose(mg.grad(loss)(P), slopes, rtol=1e-6, atol=1e-8)
    assert_allclose(mg.hessian(loss)(P), bends, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", USES)
def test_under_vmap(name):
    use, rows = USES[name], np.stack([P, P * 1.1])
    assert_allclose(mg.vmap(use)(rows), [use(row) for row in rows], atol=1e-12, strict=True)
    slopes = [mg.grad(loss_of(use))(row) for row in rows]
    assert_allclose(mg.vmap(mg.grad(loss_of(use)))(rows), slopes, atol=1e-12)
    assert_allclose(mg.grad(lambda x: mg.vmap(loss_of(use))(x).sum())(rows), slopes, atol=1e-12)


@pytest.mark.parametrize("name", sweep(USES, 7))
def test_under_jit(name):
    f = mg.value_and_grad(loss_of(USES[name]))
    compiled = mg.jit(f)
    for p in (P * 1.2, P * 1.1, P * 0.9):
        assert_allclose(np.hstack(compiled(p)), np.hstack(f(p)), atol=1e-11)
    assert compiled.compiles == 1


def misfit(p, omega, seen):
    return np.sum(abs(p[0] + p[1] / (1 + 1j * omega * p[2]) - seen) ** 2)


def test_complex_data_as_an_argument():
    slope, rows = mg.grad(misfit), np.stack([C, C * 2, C * 3])
    expected = [slope(P, P + 2, row) for row in rows]
    assert_allclose(mg.vmap(slope, (None, None, 0))(P, P + 2, rows), expected)
    compiled = mg.jit(slope)
    assert_allclose([compiled(P, P + 2, row) for row in rows], expected)
    assert_allclose([compiled(P, P + 2, C) for _ in range(3)], [expected[0]] * 3)


def test_complex_data_in_a_fit():
    p, omega = Value([1.0, 1.0, 1.0]), np.logspace(-2, 2, 9)
    seen = 2 + 5 / (1 + 0.3j * omega)
    mg.fit(lambda: misfit(p, omega, seen), optim.LBFGS([p]))
    assert_allclose(p.data, [2, 5, 0.3])


def test_float32_stays():
    v = Value(P, dtype=np.float32)
    z = np.fft.fft(np.sqrt(v * 1j + 2) ** 0.5 / (1 + 2j) * C.astype(np.complex64))
    assert (z.dtype, abs(z).dtype, (v * C).dtype) == (np.complex64, np.float32, np.complex128)


def test_extreme_sizes_and_the_branch_cut():
    z = np.array([1e200 + 1e200j, 1e-200j, complex(-4, 0.0), complex(-4, -0.0), -1 + 1e-30j])
    ours = mg.vmap(lambda z: (1 / z, np.sqrt(z), np.log(z), abs(z)))(z)
    for found, wanted in zip(ours, (1 / z, np.sqrt(z), np.log(z), abs(z))):
        assert_allclose(
            found.real, wanted.real, rtol=1e-15, atol=1e-300 + 1e-60 * (found is ours[2])
        )
        assert_allclose(found.imag, wanted.imag, rtol=1e-15)


def test_a_zero_in_the_data_leaves_no_nan():
    def f(p, omega):
        return np.sum((np.sqrt(1j * omega * p[0]) + (1j * omega * p[0]) ** p[2]).real)

    assert_allclose(mg.grad(f)(P, np.array([0, 2.0])), mg.grad(f)(P, np.array([2.0])))
    assert mg.grad(lambda x: ((x * 1j) ** 1).imag)(0.0) == 1
    assert mg.grad(lambda x: ((x * 1j) ** np.ones(1)).imag.sum())(0.0) == 1


def test_a_long_fft_needs_no_matrix():
    x = np.random.default_rng(0).normal(size=2**17 + 1)
    power = mg.grad(lambda x: np.sum(abs(np.fft.fft(x, norm="ortho")) ** 2))
    assert_allclose(power(x), 2 * x, atol=1e-11)  # by Parseval's theorem


@pytest.mark.parametrize(
    "use",
    [
        *(np.sin, np.max, np.sort, np.var, np.linalg.norm, np.prod, np.round, mg.relu, mg.tanh),
        lambda z: z > 0,
        lambda z: np.maximum(z.real, 1j),
        lambda z: np.linalg.solve(np.diag(C), z.real),
        lambda z: np.vdot(z, z),
    ],
)
def test_any_other_op_raises(use):
    with pytest.raises(TypeError, match="does not take complex numbers.*z.real and z.imag"):
        use(Value(P) * C)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_no_op_of_ours_gives_a_wrong_answer(name):
    theirs = getattr(np, name, None) or getattr(np.linalg, name, None)
    for z in (P * C, (P * C).reshape(2, 2)):
        for count in (1, 2):
            try:
                found = FUNCTIONS[name](*[Value(np.ones(z.shape)) * z] * count)
            except (TypeError, ValueError, IndexError, AttributeError):
                continue
            found = found if isinstance(found, (list, tuple)) else [found]
            assert_allclose(np.ravel([x.data for x in found]), np.ravel(theirs(*[z] * count)))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Value(1j),
        lambda: Value(Value(1.0) * 1j),
        lambda: (Value(1.0) * 1j).backward(),
        lambda: float(Value(1.0) * 1j),
        lambda: mg.grad(lambda x: x * 1j)(1.0),
        lambda: mg.grad(lambda z: abs(z).sum())(C),
        lambda: mg.jacobian(np.fft.fft)(P),
        lambda: mg.vmap(mg.grad(lambda x: x * 1j))(P),
        lambda: mg.vmap(mg.grad(abs))(C),
        lambda: mg.jit(mg.grad(lambda z: abs(z).sum()))(C),
    ],
)
def test_a_complex_loss_or_parameter_is_refused(mistake):
    with pytest.raises(TypeError, match=r"abs\(z\) \*\* 2.*a \+ 1j \* b"):
        mistake()


@pytest.mark.parametrize(
    "leave",
    [
        np.asarray,
        lambda z: complex(z[0]),
        lambda z: np.zeros(4, complex).__iadd__(z),
        lambda z: np.zeros(4, complex).__iadd__(z.real),
        lambda z: np.zeros(4, complex).__setitem__(0, z[0]),
        lambda z: z.real.__iadd__(z),
        lambda z: z.real.__setitem__(0, 1j),
    ],
)
def test_no_gradient_or_imaginary_part_is_dropped(leave):
    with pytest.raises(TypeError):
        leave(Value(P) * C)


def test_with_no_gradient_at_stake_numpy_gets_the_numbers():
    with mg.no_grad():
        assert_array_equal(np.sin(W * C), np.sin(P * C))
    assert_array_equal(np.asarray((W * C).detach()), P * C)


def test_a_complex_aux_an_imaginary_part_under_jit_and_a_complex_loss():
    _, aux = mg.grad(lambda x: (x * x, x * 1j), has_aux=True)(2.0)
    assert aux == 2j and not hasattr(aux, "level")
    compiled = mg.jit(lambda x: np.fft.fft(x).imag)
    assert [compiled(np.eye(4)[1])[1] for _ in range(3)] == [-1] * 3
    w = mg.Value(1.0)
    with pytest.raises(TypeError, match="Make a loss real"):
        mg.fit(lambda: w * 1j, mg.optim.GD([w]))


@pytest.mark.parametrize("other", [2.0, -2.0, -1 + 0j, complex(-1, -0.0), 1j, -1j])
@pytest.mark.parametrize("op", [np.multiply, np.divide])
def test_a_zero_keeps_numpys_side_of_the_cut(op, other):
    def angles(x):
        numbers = [x + 0j, np.conj(x + 0j), 1j * x]
        return np.angle(np.stack([op(*two) for z in numbers for two in [(z, other), (other, z)]]))

    assert_allclose(angles(W).data, angles(P))
    assert_allclose(mg.jit(angles)(P), angles(P))


def test_dividing_by_an_infinity_gives_zero():
    for z in np.inf + 0j, complex(1, -np.inf):
        assert_array_equal((W / z).data, np.zeros(4))


@pytest.mark.parametrize("n", [6, 7, 1000])
def test_the_phase_of_a_real_bin_has_no_noise(n):
    x = np.random.default_rng(0).normal(size=(50, n))
    assert_allclose(np.angle(np.fft.rfft(Value(x))).data, np.angle(np.fft.rfft(x)))


def test_conj_of_a_real_array_is_that_array():
    v = W * 1
    v.conj()[0] = 3
    assert v.data[0] == 3


@np.errstate(all="ignore")
def test_a_power_at_zero_has_no_false_derivative():
    def power(c):
        return lambda x: ((x * (1 + 2j)) ** c).real

    assert mg.grad(power(2.5))(0.0) == 0
    assert mg.hessian(power(np.array(2.0)))(0.0) != 0
    assert not np.isfinite(mg.hessian(power(1.5))(0.0))
    assert not np.isfinite(mg.grad(power(0.5))(0.0))


@pytest.mark.parametrize("powers", [np.arange(6), np.arange(6.0), np.float32([0, 1, 7]), 0])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_polynomial_has_its_slope_at_zero_too(powers, dtype):
    def total(x):
        return ((x[:, None] * (1 + 2j)) ** powers).imag

    x = np.array([0, 0.7, -1.1], dtype)
    assert_allclose(total(Value(x)).data, total(x), rtol=1e-5, strict=True)
    wanted = powers * x[:, None] ** np.maximum(powers - 1, 0) * ((1 + 2j) ** powers).imag
    assert_allclose(mg.grad(lambda x: total(x).sum())(x), wanted.sum(axis=1), rtol=1e-5)


def natively(f, *args):
    compiled = mg.jit(f)
    return [compiled(*args) for _ in range(3)][-1], compiled.kernels()


@pytest.mark.parametrize("n", sweep([60, 2, 7, 32, 33, 37, 49, 100, 134, 1024], 2))
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_short_ffts_are_native(n, dtype):
    def spectra(x):
        z = x[0] + x[1] * 1j
        found = np.fft.fft(z), np.fft.ifft(z, norm="ortho"), np.fft.rfft(x[0]), np.fft.fft(x[1])
        return np.concatenate([np.fft.irfft(z, n), *(y.real - 2 * y.imag for y in found)])

    x = np.random.default_rng(0).normal(size=(2, n)).astype(dtype)
    found, kernels = natively(spectra, x)
    assert found.dtype == dtype and ("call" in kernels) == (n == 134)  # twice a large prime
    assert_allclose(found, spectra(x), atol=30 * np.finfo(dtype).eps * n**0.5, rtol=0)


def test_a_spectral_loop_and_its_gradient_never_call_back():
    k = np.arange(25.0)

    def energy(viscosity, u):
        def step(u, _):
            change = np.fft.rfft(u) - 0.005j * k * np.fft.rfft(u * u)
            return np.fft.irfft(change * np.exp(-viscosity * k * k / 100)), None

        return (mg.scan(step, u, length=20)[0] ** 2).sum()

    given = np.array(0.1), np.sin(np.arange(48) * np.pi / 24)
    for f in energy, mg.grad(energy):
        found, kernels = natively(f, *given)
        assert "call" not in kernels
        assert_allclose(found, f(*given), rtol=1e-12)


def test_compiled_complex_numbers_keep_numpys_infinities():
    def size(x):
        return abs(1 / (x + x * 1j))

    compiled = mg.jit(size)
    with np.errstate(all="ignore"):
        for x in P, P, P, np.array([0, 1, np.inf, 2]):
            assert_allclose(compiled(x), size(x))


@np.errstate(all="ignore")
def test_a_division_by_zero_is_numpys_in_a_batch_too():
    def gain(omega):
        return 1 / abs(1 + 1 / (1j * omega)), ((2 - 3j) / (omega * (1 + 1j))).imag

    omega = np.array([0, -0.0, 1])
    assert_allclose(mg.vmap(gain)(omega), gain(omega))


def test_a_part_can_be_assigned():
    def size(v):
        z = v * (1 + 2j)
        z.real *= 2
        z.imag = v
        return abs(z).sum()

    assert size(np.ones(2)) == size(mg.Value(np.ones(2))).data
    np.testing.assert_allclose(mg.grad(size)(np.ones(2)), 5**0.5)
