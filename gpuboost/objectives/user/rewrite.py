"""Translates a user's scalar Python function into the source of a formula, by walking its syntax tree.

In the result every number is a float64, every variable has a generated name, and constants are written out.
"""

import ast
import builtins
import contextlib
import inspect
import itertools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.special

ARITHMETIC = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
COMPARISONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}
RESULTS = {1: "float", 2: "tuple[float, float]", 3: "tuple[float, float, float]"}
DEEPEST_CALL = 16


# What each call that a scalar function may make becomes in a formula.
_SPELLINGS: dict[str, tuple[Any, ...]] = {
    "{0}": (float, np.float64),
    "np.float64(np.float32({0}))": (np.float32,),
    "abs({0})": (abs, math.fabs, np.abs, np.fabs),
    "any_sign({0})": (np.sign,),
    "any_copysign({0}, {1})": (math.copysign, np.copysign),
    "any_min({0}, {1})": (min, np.minimum),
    "any_max({0}, {1})": (max, np.maximum),
    "any_min(any_max({0}, {1}), {2})": (np.clip,),
    "({1} if {0} != 0.0 else {2})": (np.where,),
    "np.floor({0})": (math.floor, np.floor),
    "np.ceil({0})": (math.ceil, np.ceil),
    "np.rint({0})": (round, np.rint),
    "any_copysign(np.floor(abs({0})), {0})": (int, math.trunc, np.trunc),
    "(1.0 if np.isnan({0}) else 0.0)": (math.isnan, np.isnan),
    "(1.0 if abs({0}) == np.inf else 0.0)": (math.isinf, np.isinf),
    "(1.0 if abs({0}) < np.inf else 0.0)": (math.isfinite, np.isfinite),
    "({0} * {0})": (np.square,),
    "np.sqrt({0})": (math.sqrt, np.sqrt),
    "np.sqrt({0} * {0} + {1} * {1})": (math.hypot, np.hypot),
    "any_power({0}, {1})": (pow, math.pow, np.power),
    "any_exp({0})": (math.exp, np.exp),
    "any_expm1({0})": (math.expm1, np.expm1),
    "any_log({0})": (math.log, np.log),
    "any_log1p({0})": (math.log1p, np.log1p),
    "(any_log({0}) / any_log(2.0))": (math.log2, np.log2),
    "(any_log({0}) / any_log(10.0))": (math.log10, np.log10),
    "any_logaddexp({0}, {1})": (np.logaddexp,),
    "any_sigmoid({0})": (scipy.special.expit,),
    "any_tanh({0})": (math.tanh, np.tanh),
    "(0.5 * (any_expm1({0}) - any_expm1(-{0})))": (math.sinh, np.sinh),
    "(0.5 * (any_exp({0}) + any_exp(-{0})))": (math.cosh, np.cosh),
    "any_erfc({0})": (math.erfc, scipy.special.erfc),
    "(1.0 - any_erfc({0}))": (math.erf, scipy.special.erf),
}
# The names are those of `gpuboost.objectives.user.math_library`.
TEMPLATES = {function: template for template, functions in _SPELLINGS.items() for function in functions}


def spell_call(function: Any, arguments: list[str]) -> str | None:
    """Return the source of a call, or None if the function is unknown or does not take that many arguments."""
    template = TEMPLATES.get(function)
    if template is not None and function in (min, max) and len(arguments) > 2:
        return spell_call(function, [template.format(*arguments), *arguments[2:]])
    if template is None or len(arguments) != sum(f"{{{index}}}" in template for index in range(3)):
        return None
    return template.format(*arguments)


def keep_source(function: Callable[..., Any]) -> str:
    """Return the source of a function, and store it on the function, so that it reaches workers that lack the file."""
    code = function.__code__
    found = []
    key = f"source of {code.co_name}"  # `functools.wraps` hands attributes on to another function
    if key not in vars(function):
        with contextlib.suppress(OSError, SyntaxError):
            found = [
                node
                for node in ast.walk(ast.parse("".join(inspect.findsource(code)[0])))
                if isinstance(node, ast.FunctionDef | ast.Lambda)
                and getattr(node, "name", "<lambda>") == code.co_name
                and min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) == code.co_firstlineno
            ]
        if len(found) != 1:
            raise TypeError(
                f"The source of {function.__name__} cannot be found, so it cannot be compiled. Define it with `def` "
                "in a file or a notebook, or leave out `scalar` and write it for arrays."
            )
        vars(function)[key] = ast.unparse(found[0])
    return vars(function)[key]


class Rewriter:
    """Translates one function, and appends its source to `definitions`, after that of the functions which it calls.

    The methods from `block` on take syntax nodes and return source text. What is not supported raises `TypeError`.
    """

    def __init__(self, function: Callable[..., Any], definitions: list[str], depth: int = 0) -> None:
        self.function = function
        self.definitions = definitions
        self.depth = depth
        self.variables = function.__code__.co_varnames
        self.temporaries = (f"part{number}" for number in itertools.count())
        self.n_results = 1
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        self.namespace = vars(builtins) | function.__globals__ | {name: cell.cell_contents for name, cell in cells}

    def define(self, n_arguments: int, n_results: int) -> str:
        """Translate the function, and return the formula's name.

        Parameters after the first `n_arguments` become variables that start with their default values.
        """
        tree: Any = ast.parse(keep_source(self.function)).body[0]
        body: list[ast.stmt] = tree.body if isinstance(tree, ast.FunctionDef) else [ast.Return(tree.value.body)]
        self.n_results = n_results
        names = [self.variable(name) for name in self.variables]
        try:
            bound = inspect.signature(self.function, follow_wrapped=False).bind(*range(n_arguments))
        except TypeError as error:
            raise TypeError(f"{self.function.__name__} is called with {n_arguments} numbers: {error}.") from error
        if len(bound.arguments) != n_arguments or self.function.__code__.co_flags & inspect.CO_VARARGS:
            raise TypeError(f"{self.function.__name__} must name its {n_arguments} parameters.")
        bound.apply_defaults()
        firsts = [bound.arguments.get(name, math.nan) for name in self.variables[n_arguments:]]
        lines = [
            f"{name} = {self.number(first, tree)}" for name, first in zip(names[n_arguments:], firsts, strict=True)
        ]
        lines += [*self.block(body), "return " + ", ".join(["np.nan"] * n_results)]
        parameters = ", ".join(f"{name}: float" for name in names[:n_arguments])
        name = f"user{len(self.definitions)}"
        head = f"@formula\ndef {name}({parameters}) -> {RESULTS[n_results]}:"
        self.definitions.append("\n    ".join([head, *lines]) + "\n")
        return name

    def variable(self, name: str) -> str:
        return f"value{self.variables.index(name)}"

    def block(self, statements: list[ast.stmt], indent: str = "") -> list[str]:
        return [indent + line for statement in statements for line in self.statement(statement)]

    def nested(self, statements: list[ast.stmt]) -> list[str]:
        return self.block(statements, "    ") or ["    pass"]

    def statement(self, node: ast.stmt) -> Iterator[str]:
        """Yield the lines that one statement becomes."""
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()) | ast.AnnAssign(value=None):
                pass
            case ast.Assign([*targets, last], value):
                yield from self.assign(last, value)
                for target in targets:
                    yield from self.assign(target, last)
            case ast.AnnAssign(target, _, ast.expr() as value):
                yield from self.assign(target, value)
            case ast.AugAssign(target, operator, value):
                yield from self.assign(target, ast.BinOp(target, operator, value))
            case ast.If(test, body, otherwise):
                yield from [f"if {self.condition(test)}:", *self.nested(body), "else:", *self.nested(otherwise)]
            case ast.While(test, body, []):
                yield from [f"while {self.condition(test)}:", *self.nested(body)]
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as bounds, []), body, []):
                counter = next(self.temporaries)
                span = ", ".join(f"int({self.value(bound)})" for bound in bounds)
                yield from [f"for {counter} in range({span}):", f"    {self.variable(name)} = np.float64({counter})"]
                yield from self.nested(body)
            case ast.Break() | ast.Continue():
                yield ast.unparse(node)
            case ast.Return(ast.IfExp(test, chosen, otherwise)):
                yield from self.statement(ast.If(test, [ast.Return(chosen)], [ast.Return(otherwise)]))
            case ast.Return(ast.expr() as value):
                yield f"return {self.values(value, self.n_results)}"
            case _:
                raise self.refusal(node)

    def assign(self, target: ast.expr, value: ast.expr) -> Iterator[str]:
        """Yield the lines of an assignment. It goes through temporaries, so that `a, b = b, a` works."""
        targets = target.elts if isinstance(target, ast.Tuple) else [target]
        if not all(isinstance(name, ast.Name) and name.id in self.variables for name in targets):
            raise self.refusal(target)
        parts = [next(self.temporaries) for _ in targets]
        if isinstance(value, ast.Tuple) and len(value.elts) == len(parts):
            yield from (f"{part} = {self.value(item)}" for part, item in zip(parts, value.elts, strict=True))
        else:
            yield f"{', '.join(parts)} = {self.values(value, len(parts))}"
        yield from (f"{self.value(name)} = {part}" for name, part in zip(targets, parts, strict=True))

    def values(self, node: ast.expr, count: int) -> str:
        """Translate an expression that must give `count` numbers."""
        match node:
            case ast.Tuple(items) if len(items) == count > 1:
                return ", ".join(map(self.value, items))
            case ast.Call(callee) if count in RESULTS and inspect.isfunction(self.constant(callee)):
                return self.call(node, count)
            case _ if count == 1 and not isinstance(node, ast.Tuple):
                return self.value(node)
        raise self.refusal(node, f"where it needs {count} {'numbers' if count > 1 else 'number'}")

    def value(self, node: ast.expr) -> str:
        """Translate an expression into one that gives a float64. True and False become 1.0 and 0.0."""
        if self.is_constant(node):
            return self.number(self.constant(node), node)
        match node:
            case ast.Name(name):
                return self.variable(name)
            case ast.BinOp(left, ast.Pow(), right):
                return self.power(self.value(left), right)
            case ast.BinOp(left, ast.FloorDiv(), right):
                return f"np.floor({self.value(left)} / {self.value(right)})"
            case ast.BinOp(left, ast.Mod(), right):
                return (
                    f"({self.value(left)} - {self.value(right)} * {self.value(ast.BinOp(left, ast.FloorDiv(), right))})"
                )
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC:
                return f"({self.value(left)} {ARITHMETIC[type(operator)]} {self.value(right)})"
            case ast.UnaryOp(ast.USub() | ast.UAdd() as operator, operand):
                return f"(-{self.value(operand)})" if isinstance(operator, ast.USub) else self.value(operand)
            case ast.Compare() | ast.UnaryOp(ast.Not()):
                return f"(1.0 if {self.condition(node)} else 0.0)"
            case ast.BoolOp(operator, [first, *others]):
                rest = others[0] if len(others) == 1 else ast.BoolOp(operator, others)
                if_true, if_false = (rest, first) if isinstance(operator, ast.And) else (first, rest)
                return self.value(ast.IfExp(first, if_true, if_false))
            case ast.IfExp(test, chosen, otherwise):
                return f"({self.value(chosen)} if {self.condition(test)} else {self.value(otherwise)})"
            case ast.Call():
                return self.call(node, 1)
        raise self.refusal(node)

    def condition(self, node: ast.expr) -> str:
        """Translate an expression into one that gives a bool."""
        match node:
            case ast.Compare(left, operators, rights) if not self.is_constant(node):
                if not COMPARISONS.keys() >= set(map(type, operators)):
                    raise self.refusal(node)
                sides = itertools.pairwise(map(self.value, [left, *rights]))
                tests = (f"{a} {COMPARISONS[type(sign)]} {b}" for sign, (a, b) in zip(operators, sides, strict=True))
                return f"({' and '.join(tests)})"
            case ast.UnaryOp(ast.Not(), operand):
                return f"(not {self.condition(operand)})"
        return f"({self.value(node)} != 0.0)"

    def power(self, base: str, exponent: ast.expr) -> str:
        """Translate a power. Small whole and half exponents become products, which need no logarithm."""
        size = float(self.constant(exponent)) if self.is_constant(exponent) else math.nan
        if not (0 < abs(size) <= 4 and (2 * size).is_integer()):
            return f"any_power({base}, {self.value(exponent)})"
        factors = [base] * int(abs(size))
        if not size.is_integer():
            factors.append(f"np.sqrt({base})")
        product = " * ".join(factors)
        return f"({product})" if size > 0 else f"(1.0 / ({product}))"

    def call(self, node: ast.Call, n_results: int) -> str:
        """Translate a call of a library function, or of another Python function, which is then translated too."""
        function = self.constant(node.func)
        arguments = [self.value(argument) for argument in node.args]
        if node.keywords:
            raise self.refusal(node, "with keywords")
        if spelt := spell_call(function, arguments):
            return spelt
        if not inspect.isfunction(function) or self.depth == DEEPEST_CALL:
            raise self.refusal(node)
        callee = Rewriter(function, self.definitions, self.depth + 1).define(len(arguments), n_results)
        return f"{callee}({', '.join(arguments)})"

    def is_constant(self, node: ast.expr) -> bool:
        """Return whether an expression uses none of the function's own variables."""
        return not any(isinstance(part, ast.Name) and part.id in self.variables for part in ast.walk(node))

    def constant(self, node: ast.expr) -> Any:
        """Evaluate a constant expression now, in the function's globals and closure."""
        if not self.is_constant(node):
            raise self.refusal(node)
        return eval(ast.unparse(node), self.namespace)

    def number(self, value: Any, node: ast.AST) -> str:
        """Return the source of a constant as a float."""
        if not isinstance(value, numbers.Real | np.bool_):
            raise self.refusal(node, f"as a number, for it holds a {type(value).__name__}")
        return f"({float(value)!r})".replace("inf", "np.inf").replace("nan", "np.nan")

    def refusal(self, node: ast.AST, how: str = "") -> TypeError:
        use = f"`{ast.unparse(node).splitlines()[0]}` {how}".rstrip()
        return TypeError(f"The scalar function {self.function.__name__} cannot use {use}. A function of arrays can.")
