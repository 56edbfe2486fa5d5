"""The cancellation that a textbook makes for logistic regression, which leaves sigmoid(z) - y."""

from typing import Any

import sympy

from .symbolic import Symbolic, extent, lifted

_exp, _pow = sympy.Function("exp"), sympy.Function("Pow")  # bare names, as in `symbolic`
_MOST_TERMS, _MOST_UNKNOWNS = 120, 6  # multiplying out more could take very long


def in_terms_of_sigmoid(gradient: Symbolic, value: Any) -> Symbolic:
    """The gradient by some z as `a * sigmoid(z) + b` if it comes to that, or else as it is."""
    z, s, odds = lifted(value).expr, sympy.Dummy("s"), sympy.Dummy("odds")
    if extent(gradient.expr)[0] > _MOST_TERMS * extent(z)[0]:
        return gradient
    marked = gradient.expr.xreplace({_exp(z): odds, _exp(-z): 1 / odds})
    if not marked.has(odds) or extent(marked)[0] > _MOST_TERMS:
        return gradient
    names: dict[Any, Any] = {}

    def plain(part: Any) -> Any:
        """Arithmetic on bare symbols. Whatever else does not hold z is given a name."""
        if part.is_Rational or part is odds:
            return part
        if part.is_Float and part < 0:
            return -plain(-part)
        is_small_power = part.is_Pow and part.exp.is_Integer and abs(part.exp) <= 3
        if part.is_Add or part.is_Mul or is_small_power:
            return part.func(*map(plain, part.args))
        if part.func == _pow and part.args[0].has(odds):  # as in the likelihood, p**y
            base, (whole, rest) = plain(part.args[0]), part.args[1].as_coeff_Add(rational=True)
            if whole in (-1, 1):
                return plain(_pow(part.args[0], rest)) * base**whole
        return names.setdefault(part, sympy.Dummy())

    with sympy.core.parameters.distribute(True):  # which SymPy's algebra needs
        ratio = plain(marked)
        if len(names) > _MOST_UNKNOWNS:
            return gradient
        # The same thing in sigmoid(z) and in sigmoid(-z), of which the shorter is taken.
        forms = [sympy.cancel(ratio.subs(odds, x)) for x in (s / (1 - s), (1 - s) / s)]
        holds_z = forms[0].has(*(name for part, name in names.items() if part.has(odds)))
        if holds_z or not forms[0].is_polynomial(s) or sympy.degree(forms[0], s) != 1:
            return gradient
        sizes = [len(sympy.Add.make_args(form.expand())) for form in forms]
        form, exponent = (forms[0], -z) if sizes[0] <= sizes[1] else (forms[1], z)
        form = sympy.factor(form, s, *names.values())
    meanings = {name: part for part, name in names.items()} | {s: 1 / (1 + _exp(exponent))}
    return Symbolic(form.xreplace(meanings), gradient.shape)
