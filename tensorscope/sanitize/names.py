"""Native functions and libraries under the names that their authors know."""

import os
import re

# Cython writes each module and class as its length and name, then the function's own name.
_CYTHON_FUNCTION = re.compile(r"__pyx_(?:fuse_[\d_]+?_*pyx_)?(pw|pf|f)_(\d.*)")
_LENGTH = re.compile(r"\d+")


def function_name(symbol: str) -> str:
    """Drop the return type, template arguments, parameters, and optimisers' suffixes."""
    name = symbol.replace("(anonymous namespace)::", "")
    while (shorter := re.sub(r"<[^<>]*>|\([^()]*\)", "", name)) != name:
        name = shorter
    name = re.sub(r"( const| \[clone.*|\.\w+)+$", "", name).rpartition(" ")[2]
    if cython := _CYTHON_FUNCTION.fullmatch(name):
        return _cython_name(cython[2], is_numbered=cython[1] != "f")
    return name


def _cython_name(rest: str, *, is_numbered: bool) -> str:
    """A `def` has a serial number in front, which looks like one more length."""
    scopes: list[str] = []
    while length := _LENGTH.match(rest):
        end = length.end() + int(length[0])
        scope, after = rest[length.end() : end], rest[end:]
        is_last = is_numbered and scopes and not (_is_class(scope) or after[1:2].isdigit())
        if not after.startswith("_") or is_last:
            break
        scopes.append(scope)
        rest = after[1:]
    classes = [scope for scope in scopes[1:][-1:] if _is_class(scope)]
    return ".".join([*classes, rest.lstrip("0123456789")])


def _is_class(scope: str) -> bool:
    return scope != scope.lower()


def library_name(path: str) -> str:
    file = os.path.basename(path)
    return "a %%cython cell" if file.startswith("_cython_magic_") else file
