"""Evaluates the inside of `$(...)`: Python's syntax and arithmetic, with nothing that can run code or run long."""

import ast
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

from pipeline.recipe.ini import limits
from pipeline.recipe.ini.lines import shorten

Value = int | float | str


class ExpressionError(Exception):
    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.fix = fix


def evaluate(expression: str) -> str:
    """The expression's value, as Python would print it."""
    if len(expression) > limits.EXPRESSION_CHARACTERS:
        raise ExpressionError(f"it is longer than the limit of {limits.EXPRESSION_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # The parser's remarks on style would reach the terminal.
            tree = ast.parse(expression.strip(), mode="eval")
    except (SyntaxError, ValueError) as error:
        raise ExpressionError("it is not an arithmetic expression", _ALLOWED) from error
    except (RecursionError, MemoryError) as error:
        raise ExpressionError("it is nested too deeply") from error
    try:
        return str(_value(tree.body))
    except ZeroDivisionError as error:
        raise ExpressionError("it divides by zero") from error
    except OverflowError as error:
        raise ExpressionError("its result is too large") from error
    except RecursionError as error:
        raise ExpressionError("it is nested too deeply") from error
    except (TypeError, ValueError) as error:
        raise ExpressionError(str(error)) from error


def _value(node: ast.expr) -> Value:
    result = _HANDLERS.get(type(node), _refuse)(node)
    if not isinstance(result, int | float | str):
        raise ExpressionError("its result is not a real number")
    too_wide = isinstance(result, int) and result.bit_length() > limits.INTEGER_BITS
    if too_wide or (isinstance(result, float) and not math.isfinite(result)):
        raise OverflowError
    return result


def _number(node: ast.expr) -> float:
    value = _value(node)
    if isinstance(value, str):
        raise ExpressionError(f"{shorten(value)!r} is text, where a number is needed")
    return value


def _refuse(node: ast.expr) -> Value:
    raise ExpressionError(f"{shorten(ast.unparse(node))} is not allowed: a recipe is data, and runs no code", _ALLOWED)


def _small(amount: float) -> Any:
    """An exponent, shift or digit count, refused before it costs time or memory."""
    if abs(amount) > 4 * limits.INTEGER_BITS:
        raise OverflowError
    return amount


def _binary(node: ast.BinOp) -> Any:
    if type(node.op) not in _BINARY:
        return _refuse(node)
    return _BINARY[type(node.op)](_number(node.left), _number(node.right))


def _unary(node: ast.UnaryOp) -> Any:
    return _UNARY[type(node.op)](_number(node.operand))


def _boolean(node: ast.BoolOp) -> Value:
    for operand in node.values:
        value = _value(operand)
        if bool(value) == isinstance(node.op, ast.Or):
            break
    return value


def _compare(node: ast.Compare) -> Value:
    left = _value(node.left)
    for comparison, operand in zip(node.ops, node.comparators, strict=True):
        if type(comparison) not in _COMPARISONS:
            return _refuse(node)
        right = _value(operand)
        if not _COMPARISONS[type(comparison)](left, right):
            return False
        left = right
    return True


def _call(node: ast.Call) -> Any:
    function = _FUNCTIONS.get(_plain_name(node.func))
    if function is None or node.keywords:
        return _refuse(node)
    return function(*map(_number, node.args))


def _name(node: ast.expr) -> Value:
    name = _plain_name(node)
    if name in _CONSTANTS:
        return _CONSTANTS[name]
    if isinstance(node, ast.Name):
        raise ExpressionError(f"{name} is not a number", f"write ${{{name}}} for a variable")
    return _refuse(node)


def _plain_name(node: ast.expr) -> str:
    """`sqrt` for both `sqrt` and `math.sqrt`."""
    if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "math":
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def _power(base: float, exponent: float) -> Any:
    return base ** _small(exponent)


_BINARY: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: lambda value, bits: value << _small(bits),
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
}
_UNARY: dict[type, Callable[[Any], Any]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Invert: lambda value: -1 - operator.index(value),
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{function.__name__: function for function in (abs, bool, float, int, max, min)},
    **{name: getattr(math, name) for name in ("ceil", "floor", "sqrt", "exp", "log", "log2", "log10")},
    "pow": _power,
    "round": lambda value, *digits: round(value, *map(_small, digits)),
}
_CONSTANTS = {"pi": math.pi}
_HANDLERS: dict[type, Callable[[Any], Any]] = {
    ast.Constant: lambda node: node.value,
    ast.BinOp: _binary,
    ast.UnaryOp: _unary,
    ast.BoolOp: _boolean,
    ast.Compare: _compare,
    ast.IfExp: lambda node: _value(node.body if _value(node.test) else node.orelse),
    ast.Call: _call,
    ast.Name: _name,
    ast.Attribute: _name,
}
_ALLOWED = f"use numbers, + - * / // % **, comparisons, `a if test else b`, and {', '.join(sorted(_FUNCTIONS))}"
