"""Arithmetic on named values, written as text so that it can be stored without storing code."""

import ast
import functools
import inspect
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp

from .parameters import Scalar

Formula = str | Callable[..., Any]
"""Text such as `"alpha * Q_air"`, or a function whose arguments are named after the values it needs."""


def monod(substrate: Any, half_saturation: Any) -> Any:
    """The saturation `S / (K + S)`, continued below zero so that it has no pole and restores S."""
    return substrate / (half_saturation + abs(substrate))


def inhibition(substance: Any, half_saturation: Any) -> Any:
    """The switch `K / (K + S)`."""
    return 1 - monod(substance, half_saturation)


_FUNCTIONS = {
    "monod": monod,
    "inhibition": inhibition,
    "abs": abs,
    "min": jnp.minimum,
    "max": jnp.maximum,
    **{name: getattr(jnp, name) for name in ("exp", "log", "sqrt", "tanh", "sin", "cos", "clip", "where")},
}
_OPERATORS: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: lambda base, power: jnp.power(1.0 * base, power),
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.Gt: operator.gt,
}


@functools.lru_cache(maxsize=1024)
def names_in(formula: Formula) -> tuple[str, ...]:
    """The values that a formula needs."""
    if callable(formula):
        return tuple(inspect.signature(formula).parameters)
    needed: dict[str, None] = {}
    _compile(_parse(formula), needed)
    return tuple(needed)


def is_sum(formula: Formula) -> bool:
    """Whether a formula only adds and subtracts."""
    if callable(formula):
        return False
    others = ast.Mult, ast.Div, ast.Pow, ast.Call, ast.Compare
    return not any(isinstance(node, others) for node in ast.walk(_parse(formula)))


def evaluate(formula: Formula, values: Mapping[str, Any]) -> Scalar:
    """Work a formula out."""
    if callable(formula):
        return formula(**{name: values[name] for name in names_in(formula)})
    return _compile(_parse(formula), {})(values)


def _parse(text: str) -> ast.expr:
    try:
        return ast.parse(text.strip(), mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"The formula {text!r} cannot be read: {error.msg}.") from None


def _compile(node: ast.expr, needed: dict[str, None]) -> Callable[[Mapping[str, Any]], Any]:
    match node:
        case ast.Constant(value=int() | float() as number):
            return lambda _: number
        case ast.Name() | ast.Attribute():
            name = ast.unparse(node)
            needed[name] = None
            return lambda values: values[name]
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [left, right]
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            function, operands = _OPERATORS[type(op)], [operand]
        case ast.Call(ast.Name(called), operands, []) if called in _FUNCTIONS:
            function = _FUNCTIONS[called]
        case _:
            raise ValueError(
                f"A formula cannot hold {ast.unparse(node)!r}. "
                f"It has + - * / ** < > and {', '.join(_FUNCTIONS)}."
            )
    parts = [_compile(operand, needed) for operand in operands]
    return lambda values: function(*(part(values) for part in parts))
