"""Find an operation in its source, and write it in place or out of place."""

import ast
import copy
import linecache
from itertools import islice
from typing import NamedTuple

from tensorscope.adapters.base.operations import Chance, Spot
from tensorscope.capture.writes.inputs import name_of

_OPERATORS = {"add": ast.Add, "sub": ast.Sub, "mul": ast.Mult, "div": ast.Div}
_MODULES = ("torch", "F", "functional", "nn.functional", "torch.nn.functional")
_NUMBERS = ("float", "int", "len")


class Found(NamedTuple):
    node: ast.AST | None = None
    statement: ast.stmt | None = None
    text: str = ""  # of the whole file

    def typed(self, node: ast.AST) -> str:
        """As it stands in the file, unless that takes several lines."""
        text = ast.get_source_segment(self.text, node)
        return text if text and "\n" not in text else ast.unparse(node).partition("\n")[0]

    def verbatim(self, node: ast.expr) -> ast.expr:
        """Unparses as it was typed, and in parentheses if a method could not follow it."""
        is_primary = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
        return ast.Name(self.typed(node) if is_primary else f"({self.typed(node)})")

    def argument(self, node: ast.expr) -> ast.expr:
        return ast.Name(self.typed(node))


class Source:
    def __init__(self) -> None:
        self._files: dict[str, tuple[str, ast.AST]] = {}

    def at(self, spot: Spot) -> Found:
        if spot.file not in self._files:
            text = "".join(linecache.getlines(spot.file))
            try:
                self._files[spot.file] = text, ast.parse(text)
            except (SyntaxError, ValueError, RecursionError):
                self._files[spot.file] = "", ast.parse("")
        text, tree = self._files[spot.file]
        first, last, start, end = next(islice(spot.code.co_positions(), spot.offset // 2, None))
        found = Found()
        for statement in (each for each in ast.walk(tree) if isinstance(each, ast.stmt)):
            if first is None or not statement.lineno <= first <= (statement.end_lineno or 0):
                continue
            for node in ast.walk(statement):
                if isinstance(node, ast.expr | ast.AugAssign) and (
                    (node.lineno, node.end_lineno, node.col_offset, node.end_col_offset)
                    == (first, last, start, end)
                ):
                    found = Found(node, statement, text)  # inner statements come later
                    break
        return found


def out_of_place(found: Found) -> tuple[str, str | None]:
    """The write's source, and code in place of that which leaves the old value alone."""
    node, statement = found.node, found.statement
    if node is None or statement is None:
        return "", None
    match statement:
        case ast.AugAssign(ast.Name(name) as target, op, value) if node is statement:
            return found.typed(statement), f"{name} = {ast.unparse(ast.BinOp(target, op, value))}"
        case ast.AugAssign(ast.Subscript(ast.Name(name))) | ast.Assign(
            [ast.Subscript(ast.Name(name))]
        ) if not isinstance(node, ast.Call):
            return found.typed(statement), f"{name} = {name}.clone(); {found.typed(statement)}"
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), method))) if node is statement.value:
            if method.endswith("_") and name not in (*_MODULES, "init"):
                return found.typed(node), f"{name} = {name}.clone(); {found.typed(node)}"
    if isinstance(node, ast.Call):
        others = [each for each in node.keywords if each.arg != "inplace"]
        if len(others) < len(node.keywords) and not isinstance(statement, ast.Expr):
            return found.typed(node), ast.unparse(ast.Call(node.func, node.args, others))
        return found.typed(node), None
    return found.typed(statement), None


def in_place(found: Found, chance: Chance) -> tuple[str, str] | None:
    """The source to replace and its replacement. None if the source does not show the operation."""
    node = found.node
    if isinstance(node, ast.Call) and chance.layer is not None:
        return found.typed(node), f"{ast.unparse(node.func)}{chance.layer}.inplace = True"
    match node:
        case ast.BinOp(_, op) if type(op) is _OPERATORS.get(chance.operation):
            return _operator(found, node, chance)
        case ast.Call(function) if name_of(function) == chance.operation and 0 in chance.operands:
            call = _call(found, node, chance)
            return None if call is None else (found.typed(node), ast.unparse(call))
    return None


def _operator(found: Found, node: ast.BinOp, chance: Chance) -> tuple[str, str] | None:
    sides = [node.left, node.right]
    position = min(chance.operands)
    if chance.has_scalar and isinstance(node.op, ast.Add | ast.Mult):
        if _is_number(node.left) or _is_tensor(node.right):
            position = 1
        elif not (_is_number(node.right) or _is_tensor(node.left) or _updates(found, node.left)):
            return None
    target, other = sides[position], sides[1 - position]
    # Two operands that both run code must do so in their old order, as each may draw numbers.
    if position and all(any(isinstance(n, ast.Call) for n in ast.walk(each)) for each in sides):
        return None
    if found.statement is not None and _updates(found, target):
        update = ast.AugAssign(target, node.op, found.argument(other))  # type: ignore[arg-type]
        return found.typed(found.statement), ast.unparse(update)
    method = ast.Attribute(found.verbatim(target), f"{chance.operation}_")
    call = ast.Call(method, [found.argument(other)], [])
    return found.typed(node), ast.unparse(call)


def _updates(found: Found, operand: ast.expr) -> bool:
    """Whether the statement assigns the result to this operand's name."""
    match found.statement, operand:
        case ast.Assign([ast.Name(name)], value), ast.Name(same):
            return name == same and value is found.node
    return False


def _is_number(node: ast.expr) -> bool:
    match node:
        case ast.Constant() | ast.Call(ast.Attribute(ast.Name("math"))):
            return True
        case ast.Call(ast.Name(name)):
            return name in _NUMBERS
        case ast.BinOp(left, _, right):
            return _is_number(left) and _is_number(right)
        case ast.UnaryOp(_, operand):
            return _is_number(operand)
    return False


def _is_tensor(node: ast.expr) -> bool:
    match node:
        case ast.BinOp(_, ast.MatMult()):
            return True
        case ast.Call(ast.Attribute(owner)):
            return ast.unparse(owner) in _MODULES
    return False


def _call(found: Found, node: ast.Call, chance: Chance) -> ast.Call | None:
    if any(isinstance(each, ast.Starred) for each in node.args):
        return None
    keywords = [each for each in node.keywords if each.arg != "inplace"]
    if any(each.arg in (None, "out", "input") for each in keywords):
        return None
    if chance.by_keyword:
        call = copy.copy(node)
        call.keywords = [*keywords, ast.keyword("inplace", ast.Constant(True))]
        return call if len(node.args) == 1 else None
    owner = node.func.value if isinstance(node.func, ast.Attribute) else None
    is_method = owner is not None and ast.unparse(owner) not in _MODULES
    operands = [owner, *node.args] if is_method and owner else node.args
    if len(operands) != chance.arity:
        return None
    target, *others = operands
    method = ast.Attribute(found.verbatim(target), f"{chance.operation}_")
    return ast.Call(method, [*map(found.argument, others)], keywords)
