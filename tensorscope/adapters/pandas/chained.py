"""A write to a temporary selection of a table, and the statement that reaches the table instead."""

import ast
from functools import partial

from tensorscope.adapters.base.writes import Plan, Wording, Write

# These write into the existing arrays. With inplace=True, the others build a new table.
FILLING = ("fillna", "ffill", "bfill", "interpolate", "replace", "clip", "mask", "where", "update")
_LOST = (
    "the write is silently lost: this chained assignment changes a temporary copy, "
    "and never the table"
)
_BY_LABEL, _BY_POSITION = ("loc", "at"), ("iloc", "iat")


def lost_write(write: Write, *, starts_with_column: bool = False) -> Plan:
    return Plan(fix=partial(_direct, write.name, starts_with_column)).add("copies", _LOST)


def _direct(name: str, starts_with_column: bool, source: Wording) -> str | None:
    statement = ast.parse(source.statement).body[0]
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(selection)) as call) if name in FILLING[:-1]:
            call.keywords = [each for each in call.keywords if each.arg != "inplace"]
            target = _in_one_step(selection, source.target, starts_with_column)
            return target and f"{target} = {ast.unparse(call)}"
        case ast.Assign([selection]) | ast.AugAssign(selection):
            target = _in_one_step(selection, source.target, starts_with_column)
            return target and source.statement.replace(ast.unparse(selection), target, 1)
    return None


def _steps(node: ast.expr, table: str) -> list[tuple[str, ast.expr]] | None:
    """Each selection that leads from the table to this, with its accessor and its key."""
    if ast.unparse(node) == table:
        return []
    match node:
        case ast.Subscript(ast.Attribute(parent, name), key) if name in _BY_LABEL + _BY_POSITION:
            step = name, key
        case ast.Subscript(parent, key):
            step = "", key
        case ast.Attribute(parent, name):
            step = "", ast.Constant(name)
        case ast.Call(ast.Attribute(parent, "query"), [ast.Constant() as condition], []):
            step = "", ast.Call(ast.Attribute(parent, "eval"), [condition], [])
        case _:
            return None
    before = _steps(parent, table)
    return None if before is None else [*before, step]


def _in_one_step(node: ast.expr, table: str, starts_with_column: bool) -> str | None:
    steps = _steps(node, table) or []
    if len(steps) == 1:
        return ast.unparse(node) if isinstance(node, ast.Subscript | ast.Attribute) else None
    columns = [key for accessor, key in steps if not accessor and _names_columns(key)]
    if starts_with_column:
        columns = [key for _, key in steps[:1]]
    rows = [(accessor, key) for accessor, key in steps if not any(key is each for each in columns)]
    if len(columns) != 1 or len(rows) != 1 or isinstance(rows[0][1], ast.Tuple):
        return None
    (accessor, key), column = rows[0], ast.unparse(columns[0])
    if accessor in _BY_LABEL or not (accessor or _counts_rows(key)):
        return f"{table}.loc[{ast.unparse(key)}, {column}]"
    find = "get_indexer" if isinstance(columns[0], ast.List) else "get_loc"
    return f"{table}.iloc[{ast.unparse(key)}, {table}.columns.{find}({column})]"


def _counts_rows(key: ast.expr) -> bool:
    bounds = (key.lower, key.upper) if isinstance(key, ast.Slice) else None
    return bounds is not None and not any(each and _names_columns(each) for each in bounds)


def _names_columns(key: ast.expr) -> bool:
    parts = key.elts if isinstance(key, ast.List) else [key]
    return all(isinstance(part, ast.Constant) and type(part.value) is str for part in parts)
