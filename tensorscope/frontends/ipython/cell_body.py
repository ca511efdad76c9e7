"""Compile the code under a cell magic as part of the cell that the user sees."""

import ast
from types import CodeType
from typing import Any

from tensorscope.adapters.ipython.cells import running_cell
from tensorscope.capture.tracking.own_record import RECORD
from tensorscope.errors import UsageError


class CellBody:
    """Its code has the running cell's number and line numbers, for tracebacks and sites."""

    def __init__(self, shell: Any, cell: str, *, await_hint: str = "") -> None:
        self._shell, self._await_hint = shell, await_hint
        # The magic's own line, and the blank ones after it, which IPython drops.
        self.lines_above = 1 + cell[: len(cell) - len(cell.lstrip())].count("\n")
        self.source: str = shell.transform_cell(cell)
        self.shows_value = not cell.rstrip().endswith(";")

        written, python = cell.rstrip().split("\n")[self.lines_above - 1 :], self.source.rstrip()
        # A magic that spans lines is one line of Python, and only the Python's numbers are known.
        self.written = "\n".join(written) if len(written) == 1 + python.count("\n") else python

        numbered = "\n" * self.lines_above + self.source
        self._file = shell.compile.cache(numbered, running_cell() or 0)
        RECORD.name_file(self._file, running_cell() or 0)
        try:
            tree = shell.compile.ast_parse(numbered, self._file)
        except SyntaxError as error:
            raise self._refusal(error) from None
        except (ValueError, RecursionError, MemoryError):
            raise UsageError("The cell cannot be parsed.") from None
        self.tree: ast.Module = shell.transform_ast(tree)

    def compile(self, tree: ast.AST, mode: str) -> CodeType:
        try:
            code: CodeType = self._shell.compile(tree, self._file, mode)
        except SyntaxError as error:
            raise self._refusal(error) from None
        return code

    def split_off_value(self) -> tuple[CodeType, CodeType]:
        """The statements, and the expression whose value the cell would show."""
        statements = list(self.tree.body)
        value = ast.parse("None", mode="eval").body
        if statements and isinstance(last := statements[-1], ast.Expr):
            value = last.value
            statements.pop()
        module = ast.Module(statements, [])
        return self.compile(module, "exec"), self.compile(ast.Expression(value), "eval")

    def _refusal(self, error: SyntaxError) -> UsageError:
        where = f"Line {error.lineno}" if error.lineno else "The cell"
        hint = self._await_hint if "await" in error.msg else ""
        return UsageError(f"{where} cannot be run: {error.msg}. {hint}".rstrip())
