import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pipeline.recipe.ini.arithmetic import ExpressionError, evaluate

_NUMBERS = st.integers(-99, 99).map(str) | st.sampled_from(["0.5", "1e3", "2.25"])
_FORMS = [f"({{}} {sign} {{}})" for sign in ["+", "-", "*", "/", "//", "%", "<", "<=", "==", "!=", "and", "or"]]
_FORMS += ["max({}, {})", "min({}, {})", "(int({}) if {} else 7)", "(abs({}) ** 2 - round({}))", "(not {} < {} < 3)"]
_EXPRESSIONS = st.recursive(
    _NUMBERS, lambda inner: st.builds(str.format, st.sampled_from(_FORMS), inner, inner), max_leaves=5
)


@given(_EXPRESSIONS)
def test_it_prints_what_python_prints(expression):
    try:
        expected = str(eval(expression))
    except ZeroDivisionError:
        with pytest.raises(ExpressionError, match="divides by zero"):
            evaluate(expression)
    else:
        assert evaluate(expression) == expected


@pytest.mark.parametrize(
    ("expression", "value"),
    [("224/2", "112.0"), ("'a' if 1 << 3 == 8 else 'b'", "a"), ("math.ceil(sqrt(10))", "4"), ("pi", str(math.pi))],
)
def test_n2d2s_idioms_work(expression, value):
    assert evaluate(expression) == value


@pytest.mark.parametrize(
    "code",
    ["__import__('os').getcwd()", "open('x')", "().__class__", "[0] * 9", "lambda: 1", "f'{1}'", "(x := 1)", "1 is 1"],
)
def test_code_is_refused(code):
    with pytest.raises(ExpressionError, match="is not allowed"):
        evaluate(code)


@pytest.mark.parametrize(
    "costly",
    [
        *("9**9**9", "pow(9, 9**9)", "1 << 10**12", "round(1, -10**12)", "'a' * 10**9", "'%999999999d' % 1"),
        *("1e308 * 10", "(-8) ** 0.5", "-" * 990 + "1", "(" * 400 + "1" + ")" * 400, "1+" * 600 + "1", "", "None"),
    ],
    ids=lambda text: text[:20],
)
def test_what_is_huge_or_no_number_is_refused(costly):
    with pytest.raises(ExpressionError):
        evaluate(costly)
