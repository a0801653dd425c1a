"""Turns the scalar Python in `gpuboost.formulas` into C++, so that both backends compute from one source.

A formula may use assignments, `if`, `while`, `for` over a `range` or a constant tuple, `break`, `continue`, `return`,
arithmetic, comparisons, indexing, record fields, constants, formulas (also as arguments) and the calls in `CALLS`.
A variable keeps the type of its first value and lives in the block that first assigns it. A returned tuple unpacks into
new variables. `//` and `%` are for numbers that are not negative. Formulas that meet in a kernel need distinct names.
`gpuboost.formulas.teams` has the loop and the atomics with which several threads work on one call.
"""

import ast
import builtins
import inspect
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpuboost.formulas import teams
from gpuboost.formulas.losses import Derivatives

TYPES: dict[Any, str] = {
    None: "void",
    bool: "bool",
    int: "i64",
    float: "double",
    np.int32: "int",
    np.int64: "i64",
    np.uint64: "u64",
    np.float32: "float",
    np.float64: "double",
    Derivatives: "Derivatives",
    tuple[float, float]: "Two",
    tuple[float, float, float]: "Three",
}
# The C++ names are those of cuda_kernels/common.cuh.
CALLS = TYPES | {
    min: "least",
    max: "greatest",
    abs: "size_of",
    np.rint: "nearest",
    np.ceil: "ceiling",
    np.floor: "floor_of",
    np.sqrt: "square_root",
    np.isnan: "is_nan",
    teams.team_lane: "team_lane",
    teams.team_barrier: "team_barrier",
    teams.add_to: "add_to",
    teams.add_pair_to: "add_pair_to",
    teams.raise_to: "raise_to",
}
OPERATORS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||", ast.Not: "!", ast.USub: "-"},
}


def translate(functions: Iterable[Callable[..., Any]]) -> str:
    """Return C++ for the functions and all that they call, in `namespace formula`."""
    definitions: dict[Callable[..., Any], str] = {}
    for function in functions:
        _Translator(function, definitions).define()
    return "namespace formula {\n" + "\n".join(definitions.values()) + "\n}\n"


def declare_struct(name: str, dtype: np.dtype) -> str:
    """Return the C++ declaration of a record dtype, with an assertion that the compiler gives it the same size."""
    fields = "".join(f" {TYPES[dtype[field].type]} {field};" for field in dtype.names or ())
    return f'struct {name} {{{fields} }};\nstatic_assert(sizeof({name}) == {dtype.itemsize}, "padding");\n'


def literal(value: Any) -> str:
    """Return a constant as C++. Floats are written in hexadecimal, which is exact."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int):
        return f"({value}ll)"
    if isinstance(value, np.uint64):
        return f"({value}ull)"
    if not math.isfinite(value):
        return f"{TYPES[type(value)]}(same_bits({np.float64(value).view(np.int64)}ll))"
    return f"({float(value).hex()}{'f' if isinstance(value, np.float32) else ''})"


class _Translator:
    """Translates one function, by walking its syntax tree. It adds the result, after its callees, to `definitions`."""

    def __init__(self, function: Callable[..., Any], definitions: dict[Callable[..., Any], str]) -> None:
        self.function = function
        self.definitions = definitions

    def define(self) -> None:
        """Add the function's C++ to `definitions`. A parameter of a type outside `TYPES` makes it a template."""
        if self.function in self.definitions:
            return
        tree = ast.parse(textwrap.dedent(inspect.getsource(self.function))).body[0]
        assert isinstance(tree, ast.FunctionDef)
        kinds = dict(self.function.__annotations__)
        result = TYPES[kinds.pop("return")]
        generic = ", ".join(f"class Type_{name}" for name, kind in kinds.items() if kind not in TYPES)
        arguments = ", ".join(f"{TYPES.get(kind, f'Type_{name}&&')} {name}" for name, kind in kinds.items())
        body = self.block(tree.body[1:] if ast.get_docstring(tree) else tree.body, set(kinds))
        template = f"template <{generic}>\n" if generic else ""
        self.definitions[self.function] = f"{template}DEVICE {result} {tree.name}({arguments}) {body}"

    def block(self, statements: list[ast.stmt], declared: set[str]) -> str:
        declared = set(declared)
        lines = [line for statement in statements for line in self.statement(statement, declared)]
        return "{\n" + textwrap.indent("\n".join(lines), "  ") + "\n}"

    def statement(self, node: ast.stmt, declared: set[str]) -> Iterator[str]:
        """Yield the C++ lines for a statement, and add any variables that it declares to `declared`."""
        match node:
            case ast.Assign([ast.Name(name)], value) if name not in declared:
                declared.add(name)
                yield f"auto {name} = {self.expression(value)};"
            case ast.Assign([ast.Name(name)], value):
                yield f"{name} = {{{self.expression(value)}}};"  # braces refuse to narrow, where Numba would widen
            case ast.Assign([ast.Tuple(targets)], ast.Call() as value):
                names = [self.expression(target) for target in targets]
                if declared.intersection(names):
                    raise self.refusal(node)
                declared.update(names)
                yield f"[[maybe_unused]] auto [{', '.join(names)}] = {self.expression(value)};"
            case ast.Assign([target], value):
                yield f"{self.expression(target)} = {self.expression(value)};"
            case ast.AugAssign(target, operator, value):
                yield from self.statement(ast.Assign([target], ast.BinOp(target, operator, value)), declared)
            case ast.If(test, body, otherwise):
                yield f"if ({self.expression(test)}) {self.block(body, declared)}"
                if otherwise:
                    yield f"else {self.block(otherwise, declared)}"
            case ast.While(test, body, []):
                yield f"while ({self.expression(test)}) {self.block(body, declared)}"
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_] | [_, _] as bounds), body, []):
                start, stop = ["0", *map(self.expression, bounds)][-2:]
                yield f"for (i64 {name} = {start}; {name} < {stop}; ++{name}) {self.block(body, declared | {name})}"
            case ast.For(ast.Name(name), ast.Call(ast.Name("team_range"), [_] | [_, _] as bounds), body, []):
                start, stop = ["0", *map(self.expression, bounds)][-2:]
                steps = f"i64 {name} = {start} + team_lane(); {name} < {stop}; {name} += team_size()"
                yield f"for ({steps}) {self.block(body, declared | {name})}"
            case ast.For(ast.Name(name), constants, body, []):
                for value in self.constant(constants):
                    yield f"{{ const auto {name} = {literal(value)}; {self.block(body, declared | {name})} }}"
            case ast.Return(ast.Tuple(values)):
                yield f"return {{{', '.join(map(self.expression, values))}}};"
            case ast.Return(ast.expr() as value):
                yield f"return {self.expression(value)};"
            case ast.Return(None) | ast.Break() | ast.Continue():
                yield f"{ast.unparse(node)};"
            case ast.Expr(ast.Call() as call):
                yield f"{self.expression(call)};"
            case ast.Pass():
                pass
            case _:
                raise self.refusal(node)

    def expression(self, node: ast.expr) -> str:
        """Return the C++ for an expression, bracketed so that the languages' rules of precedence do not matter."""
        inner = self.expression
        match node:
            case ast.Constant(value):
                return literal(value)
            case ast.Name(name) if self.is_local(node):
                return name
            case ast.Name() | ast.Attribute(ast.Name()) if not self.is_local(getattr(node, "value", node)):
                return literal(self.constant(node))
            case ast.Attribute(record, field):
                return f"{inner(record)}.{field}"
            case ast.Subscript(array, index):
                return f"{inner(array)}[{inner(index)}]"
            case ast.BinOp(left, ast.Div(), right):
                return f"divide({inner(left)}, {inner(right)})"
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]) if (
                type(operator) in OPERATORS
            ):
                return f"({inner(left)} {OPERATORS[type(operator)]} {inner(right)})"
            case ast.BoolOp(operator, values):
                return "(" + f" {OPERATORS[type(operator)]} ".join(map(inner, values)) + ")"
            case ast.UnaryOp(ast.Not() | ast.USub() as operator, operand):
                return f"({OPERATORS[type(operator)]}{inner(operand)})"
            case ast.IfExp(test, chosen, otherwise):
                return f"({inner(test)} ? {inner(chosen)} : {inner(otherwise)})"
            case ast.Call(ast.Attribute(value, "view"), [_], []):
                return f"same_bits({inner(value)})"
            case ast.Call(callee, arguments, []):
                return f"{self.callee(callee)}({', '.join(map(inner, arguments))})"
        raise self.refusal(node)

    def is_local(self, node: ast.expr) -> bool:
        return isinstance(node, ast.Name) and node.id in self.function.__code__.co_varnames

    def callee(self, node: ast.expr) -> str:
        """Return the C++ name of a called function, translating it first if it is another formula."""
        if self.is_local(node):
            return self.expression(node)
        function = self.constant(node)
        if function in CALLS:
            return CALLS[function]
        _Translator(function, self.definitions).define()
        return function.__name__

    def constant(self, node: ast.expr) -> Any:
        """Return the Python value of a global name, or of an attribute of one."""
        match node:
            case ast.Name(name):
                return (vars(builtins) | self.function.__globals__)[name]
            case ast.Attribute(owner, name):
                return getattr(self.constant(owner), name)
        raise self.refusal(node)

    def refusal(self, node: ast.AST) -> NotImplementedError:
        return NotImplementedError(f"{self.function.__name__}: a formula cannot use `{ast.unparse(node)}`.")
