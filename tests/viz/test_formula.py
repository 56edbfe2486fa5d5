import operator

import numpy as np
import pytest
import sympy
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import minigrad as mg
import minigrad.scipy  # which adds its ops to OPS
from minigrad import Value
from minigrad.core.op import Kind
from minigrad.ops.registry import OPS

X, Y = np.array([0.5, 2.0, 1.0]), np.array([0.8, 1.0, 1.5])


def constant(data, label):
    return Value(data, label=label, requires_grad=False)


def evaluate(expr, *values):
    """The formula's number at the Values' data."""
    numbers = {}
    for value in values:
        if value.shape:
            base = sympy.IndexedBase(sympy.Symbol(value.label))
            numbers |= {base[i]: sympy.Float(entry) for i, entry in enumerate(value.data)}
        else:
            numbers[sympy.Symbol(value.label)] = sympy.Float(value.item())
    return float(written_out(expr).xreplace(numbers))


def written_out(expr):
    if isinstance(expr, sympy.Sum):
        index, low, high = expr.limits[0]
        terms = [
            written_out(expr.function).xreplace({index: n}) for n in sympy.Range(low, high + 1)
        ]
        return sympy.Add(*terms)
    return expr.func(*map(written_out, expr.args)) if expr.has(sympy.Sum) else expr


def assert_matches_backward(output, wrt, *values):
    expr = mg.formula(output, wrt)
    if wrt.shape:
        entries = [expr.xreplace({sympy.Symbol("i"): n}) for n in sympy.Range(wrt.size)]
    else:
        entries = [expr]
    wrt.grad = None
    output.backward()
    found = [evaluate(entry, wrt, *values) for entry in entries]
    np.testing.assert_allclose(found, np.ravel(wrt.grad), rtol=1e-8, atol=1e-9)


def test_line_fit_gives_the_textbook_formulas():
    slope, intercept = Value(0.0, label="slope"), Value(0.0, label="intercept")
    x, y = constant(X, "x"), constant(Y, "y")
    ssr = ((y - (slope * x + intercept)) ** 2).sum()
    assert (
        str(mg.formula(ssr, slope)) == "-2*Sum((-(intercept + slope*x[i]) + y[i])*x[i], (i, 0, 2))"
    )
    assert str(mg.formula(ssr, intercept)) == "-2*Sum(-(intercept + slope*x[i]) + y[i], (i, 0, 2))"
    assert evaluate(mg.formula(ssr, slope), slope, intercept, x, y) == pytest.approx(-7.8)
    mse = ((y - (slope * x + intercept)) ** 2).mean()
    assert evaluate(mg.formula(mse, intercept), slope, intercept, x, y) == pytest.approx(-2.2)
    assert slope.grad == 0


def test_symbols_are_the_ones_a_user_would_make():
    a, b = Value(2.0, label="a"), Value(3.0, label="b")
    p, q = sympy.symbols("a b")
    assert mg.formula(a**b, b) == p**q * sympy.log(p)
    assert mg.formula(a**b, a) == q * p ** (q - 1)
    assert mg.formula(a * a * Value(4.0), a) == 8 * p
    assert mg.formula(a, a) == 1
    assert mg.formula(a, b) == mg.formula(a * 2, b) == 0


STEPS = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / (1 + b * b),
    lambda a, b: mg.sigmoid(a) ** mg.tanh(b),
    lambda a, b: 0.5 - a**2,
    lambda a, b: -mg.exp(mg.tanh(a)),
    lambda a, b: mg.log(2 + a * a),
    lambda a, b: mg.sqrt(1 + a * a),
    lambda a, b: mg.relu(a - 0.0137) + b,
    lambda a, b: np.maximum(a + 0.0137, b),
    lambda a, b: np.sin(a) * mg.softplus(b),
]
REDUCTIONS = [lambda a, b: a - b.mean(), lambda a, b: a * b.sum(keepdims=True)]
numbers = st.integers(-150, 150).map(lambda n: n / 100)


def programs(steps):
    picks = st.integers(0, 9)
    return st.lists(st.tuples(st.sampled_from(steps), picks, picks), min_size=1, max_size=6)


def run(program, values):
    results = list(values)
    for step, left, right in program:
        results.append(step(results[-1 - left % len(results)], results[right % len(results)]))
    return results[-1] + results[-2]


@settings(max_examples=max(60, settings.default.max_examples))
@given(programs(STEPS), st.tuples(numbers, numbers, numbers), st.integers(0, 2))
def test_random_scalar_programs_agree_with_backward(program, point, which):
    values = [Value(number, label=label) for number, label in zip(point, "abc")]
    assert_matches_backward(run(program, values), values[which], *values)


@given(programs(STEPS + REDUCTIONS * 2), st.tuples(numbers, numbers), st.booleans())
def test_random_vector_programs_agree_with_backward(program, point, by_vector):
    values = [Value(point[0], label="a"), constant(X, "x"), Value(Y * point[1], label="w")]
    output = run(program, values).sum()
    assume(output.requires_grad)
    assert_matches_backward(output, values[2 if by_vector else 0], *values)


# Only a rule makes the first. The others' slopes by their shapes have no closed form.
NO_FORMULA = "kink", "gammainc", "gammaincc", "betainc", "betaincc", "stdtr"


@pytest.mark.parametrize(
    "name", [n for n, op in OPS.items() if op.kind is Kind.ELEMENTWISE and n not in NO_FORMULA]
)
def test_every_elementwise_primitive_has_a_formula(name):
    op = OPS[name]
    numbers = [1.7 if name == "arccosh" else 0.3, 0.6, 0.2][: len(op.rules)]
    values = [Value(number, label=label) for number, label in zip(numbers, "abc")]
    order = {"n": 1} if name in ("polygamma", "bessel") else {}
    for wrt in values:
        assert_matches_backward(op(*values, **order) ** 2, wrt, *values)


def test_nested_sums_get_their_own_indices_and_avoid_labels():
    w = Value(Y, label="w")
    variance = ((w - w.mean()) ** 2).mean()
    assert {str(s.variables[0]) for s in mg.formula(variance, w).atoms(sympy.Sum)} == {"j", "k"}
    assert_matches_backward(variance, w)
    i, x = Value(2.0, label="i"), constant(X, "x")
    assert str(mg.formula((i * x).sum(), i)) == "Sum(x[j], (j, 0, 2))"


def test_labelled_inner_values_and_constants():
    a = Value(2.0, label="a")
    inner = a * 3
    inner.label = "u"
    assert str(mg.formula(inner**2, inner)) == "2*u"
    assert str(mg.formula(inner**2, a)) == "18*a"
    x = constant(np.ones((3, 2)), "table")[:, 0]
    x.label = "x"
    assert str(mg.formula((a * mg.log(x)).sum(), a)) == "Sum(log(x[i]), (i, 0, 2))"


@pytest.mark.parametrize("label", ["1/0", "__import__('os').getcwd()", "a b", "E", "x:3", "λ"])
def test_a_label_is_only_a_name(label):
    a = Value(2.0, label=label)
    assert mg.formula(a * a, a) == 2 * sympy.Symbol(label)
    w = Value(X, label=label)
    assert mg.formula((w * w).sum(), w).args[1].base.label == sympy.Symbol(label)


@pytest.mark.parametrize(
    "name, function",
    [
        ("getitem", lambda w: w[1:].sum()),
        ("getitem", lambda w: w[::-1].sum()),
        ("getitem", lambda w: w[:0].sum()),
        ("getitem", lambda w: w[[0, 0]].sum()),
        ("getitem", lambda w: w[[2, 0, 1]].sum()),
        ("reshape", lambda w: (w[:, None] * w).T.reshape(9).sum()),
        ("max", lambda w: w.max()),
        ("reshape", lambda w: (w[:, None] * w[None]).reshape(9).sum()),
        ("concatenate", lambda w: np.concatenate([w, w]).sum()),
        ("where", lambda w: mg.where(w > 1, w, 0).sum()),
        ("multiply", lambda w: (w * np.ones((3, 3))).sum()),
    ],
)
def test_other_ops_are_refused_by_name(name, function):
    w = Value(X, label="w")
    with pytest.raises(ValueError, match=f"cannot write `{name}`"):
        mg.formula(function(w), w)


def test_bad_questions_name_the_remedy():
    a, nameless = Value(2.0, label="a"), Value(1.0)
    for output, wrt, message in [
        ((a * X).sum(), a, "requires_grad=False"),
        (a * X, a, "scalar output"),
        (a * nameless, nameless, "no label"),
        (a * Value(2.0, label="a"), a, "two Values are labelled 'a'"),
        (a * 2, constant(1.0, "c"), "wrt is a constant"),
    ]:
        with pytest.raises(ValueError, match=message):
            mg.formula(output, wrt)
    with pytest.raises(TypeError, match="not v.data"):
        mg.formula(a.data, a)


@pytest.mark.parametrize(
    "step, count",
    [(lambda y: y * mg.tanh(y) + y, 60), (mg.tanh, 500), (lambda y: y + 1, 100_000)],
)
def test_a_formula_too_large_to_read_is_refused(step, count):
    y = a = Value(0.1, label="a")
    for _ in range(count):
        y = step(y)
    with pytest.raises(ValueError, match="terms|at most 2000 nodes"):
        mg.formula(y, a)


def test_a_kink_is_a_step_function():
    a = Value(-2.0, label="a")
    assert mg.formula(mg.relu(a), a) == sympy.Heaviside(sympy.Symbol("a"), 0)


def test_deeply_nested_functions():
    h = w = Value(0.9, label="w")
    for _ in range(12):
        h = mg.tanh(w * h)
    assert_matches_backward(h, w)


PIECEWISE = {
    "maximum": np.maximum,
    "minimum": np.minimum,
    "maximum with itself": lambda a, b: np.maximum(a + b, a + b),
    "clip": lambda a, b: np.clip(a, -1, b),
    "relu": lambda a, b: mg.relu(a - b),
    "abs": lambda a, b: abs(a - b),
    "flat base": lambda a, b: mg.relu(a) ** (b + 1),
    "rounding": lambda a, b: a * (np.floor(a) + np.ceil(b) + np.trunc(a) + np.sign(a) + a // b),
    "negative roots": lambda a, b: np.cbrt(a) + a % b,
    "gelu": lambda a, b: mg.gelu(a) * mg.gelu(b, "tanh"),
}


@pytest.mark.parametrize("name", PIECEWISE)
def test_piecewise_formulas_hold_away_from_the_point_they_were_made_at(name):
    def at(first):
        a, b = Value(first, label="a"), Value(0.5, label="b")
        return PIECEWISE[name](a, b), a, b

    output, *made_at = at(0.25)
    formulas = [mg.formula(output, wrt) for wrt in made_at]
    for first in (-2.25, -1.0, 0.25, 0.5, 1.75):  # with a tie, and each bound of the clip
        output, a, b = at(first)
        output.backward()
        assert [evaluate(f, a, b) for f in formulas] == pytest.approx([a.grad, b.grad])


def test_a_function_of_a_negated_sum():
    a, b = Value(0.3, label="a"), Value(0.4, label="b")
    assert_matches_backward(np.sin(-(a + b)) + np.sin(a - (b + 1)) + np.sin(b - a), a, b)


def test_a_users_primitive_is_refused_by_name():
    @mg.primitive(lambda g, out, x: g * 3 * x**2)
    def cube(x):
        return x * x * x

    a = Value(0.3, label="a")
    with pytest.raises(ValueError, match="cannot write `cube`"):
        mg.formula(cube(a), a)
