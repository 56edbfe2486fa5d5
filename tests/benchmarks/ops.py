"""Each op by itself, compiled, forward and with its gradient, beside `jax.jit`.

  python -m tests.benchmarks.ops [WORD ...]      those whose text holds one of the words

It keeps to one core and counts CPU time, as `programs` does. All numbers are float64.
"""

import statistics
import sys

from .programs import cpu_seconds, keep_to_one_core, libraries, paired
from .report import duration, figure, table

SIZES = 4, 300


def _calls(pattern, names):
    return [pattern.format(name) for name in names.split()]


# x and y are n×n and lie between 0 and 1, s is positive definite, v has n entries and i as many
# indices, and t is n²×3. m2 and m3 are batches of small positive definite matrices.
OPS = [
    *_calls("x {} y", "+ - * / ** % //"),
    *_calls("np.{}(x)", "abs square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin"),
    *_calls("np.{}(x)", "cos tan sinh cosh tanh arcsin arccos arctan arcsinh arctanh sinc sign"),
    *_calls("np.{}(x)", "floor round nan_to_num tril diag trace flip cov corrcoef"),
    *_calls("np.{}(x, y)", "logaddexp arctan2 hypot maximum fmax matmul vecdot inner"),
    *_calls("np.{}(x)", "sum mean max var median nanmean"),
    *_calls("np.{}(x, axis=0)", "sum prod max std cumsum cumprod diff sort median"),
    *_calls("np.{}(x, axis=1)", "sum prod max ptp std cumsum cumprod diff sort median nanmax"),
    *_calls("np.{}([x, y])", "concatenate stack hstack dstack"),
    *_calls("np.{}(x, 2)", "roll tile repeat pad"),
    *_calls("np.{}(v, v)", "outer kron convolve correlate polyval"),
    *("np.arccosh(1 + x)", "np.where(x > y, x, 0)", "np.clip(x, 0.2, 0.8)", "x.T", "x @ v"),
    *("x[i]", "x[:, i]", "x[i, i]", "x[::2, 1:]", "np.take_along_axis(x, i[:, None], 1)"),
    *("np.quantile(x, 0.3, axis=1)", "np.trapezoid(x)", "np.gradient(x, axis=1)"),
    *("np.interp(x, np.cumsum(v) / v.sum(), v)", "np.cross(t, t[::-1])", "np.sort(t, axis=1)"),
    *("np.einsum('ij,kj,k->i', x, y, v)", "np.cumsum(x)", "np.argmax(x, axis=1) * v"),
    *_calls("abs(np.fft.{}(x))", "fft rfft fft2"),
    *_calls("np.linalg.{}(s)", "norm inv det cholesky eigvalsh svdvals pinv"),
    *_calls("np.linalg.{}(m2)", "inv det cholesky eigvalsh"),
    *_calls("np.linalg.{}(m3)", "inv det cholesky svdvals"),
    *_calls("np.linalg.{}(s)[1] ** 2", "slogdet eigh qr"),
    *("np.linalg.svd(s, full_matrices=False)[0] ** 2", "np.linalg.matrix_power(s, 5)"),
    *("np.linalg.solve(s, v)", "np.linalg.solve(s, x)", "np.linalg.solve(m3, m3[::-1])"),
    *("np.linalg.lstsq(t, t[::-1, 0])[0]", "np.linalg.lstsq(s, v)[0]", "m3 @ m3"),
    *("linalg.expm(s)", "linalg.solve_triangular(s, x)", "linalg.cho_solve((s, True), v)"),
    *_calls("special.{}(x)", "gammaln gamma digamma erf erfc erfinv ndtr log_ndtr ndtri expit"),
    *_calls("special.{}(x)", "logit i0e i1e"),
    *_calls("special.{}(x, y)", "betaln xlogy xlog1py gammainc gammaincc"),
    *_calls("special.{}(x, axis=1)", "logsumexp softmax log_softmax"),
    *("special.polygamma(1, x)", "special.digamma(x - 3)", "special.betainc(2.0, 3.0, x)"),
]


def arguments(n, np):
    rng = np.random.default_rng(0)

    def definite(*shape):
        a = rng.normal(size=(*shape, shape[-1]))
        return a @ a.mT / (4 * shape[-1]) + 0.75 * np.eye(shape[-1])

    shapes = {"x": (n, n), "y": (n, n), "v": n, "t": (n * n, 3)}
    given = {name: rng.uniform(0.05, 0.95, shape) for name, shape in shapes.items()}
    given |= {"s": definite(n), "m2": definite(n * n // 8, 2), "m3": definite(n * n // 8, 3)}
    return given, rng.integers(0, n, n)


def compiled(text, n):
    """Our call and JAX's, forward and then with the gradient."""
    both = list(libraries())
    np = both[0][1]
    given, i = arguments(n, np)
    names = [name for name in compile(text, text, "eval").co_names if name in given]
    args, forward, backward = ([given[name] for name in names], i), [], []
    weights = np.random.default_rng(1).normal(size=made(text, names, *both[0])(*args).shape)
    for lib, xp in both:
        op = made(text, names, lib, xp)
        slope = lib.value_and_grad(lambda arrays, i, w, op=op: (op(arrays, i) * w).sum())
        forward.append((lib.jit(op), args))
        backward.append((lib.jit(slope), (*args, weights)))
    return paired(forward), paired(backward)


def made(text, names, lib, xp):
    """The libraries read different parts of a symmetric matrix, so it is made symmetric."""
    op = eval(f"lambda i, {', '.join(names)}: {text}", vars(lib) | {"np": xp})
    if not any(name in text for name in ("cholesky", "eig")):
        return lambda arrays, i: op(i, *arrays)
    return lambda arrays, i: op(i, *[(x + x.mT) / 2 for x in arrays])


def main(words):
    keep_to_one_core()
    rows, ratios = [], []
    for text in [text for text in OPS if not words or any(word in text for word in words)]:
        rows.append([f"`{text}`"])
        for calls in (calls for n in SIZES for calls in compiled(text, n)):
            ours, theirs = cpu_seconds(calls, turns=5, seconds=0.004)
            ratios.append(theirs / ours)
            rows[-1].append(f"{figure(ratios[-1])}× ({duration(ours)})")
        print(*rows[-1], file=sys.stderr)
    if not rows:
        sys.exit(f"no op's text holds {' or '.join(words)}")
    titles = [f"{what}, n = {n}" for n in SIZES for what in ("Forward", "Gradient")]
    print(table(["Op", *titles], rows))
    mean, losses = statistics.geometric_mean(ratios), sum(ratio < 1 for ratio in ratios)
    print(f"\nThe geometric mean is {figure(mean)}, and {losses} of {len(ratios)} lose.")


if __name__ == "__main__":
    main(sys.argv[1:])
