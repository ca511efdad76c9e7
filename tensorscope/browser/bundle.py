"""The compiled views, which a build without Node lacks."""

from pathlib import Path

from tensorscope.errors import UnsupportedError

_FOLDER = Path(__file__).parent / "static"

MISSING = (
    "This copy of tensorscope was built without its widgets."
    " Install it from a wheel, or again with Node.js 20.19 or later on the PATH."
)


def is_built() -> bool:
    return (_FOLDER / "widget.js").is_file()


def script(name: str) -> str:
    if not is_built():
        raise UnsupportedError(MISSING)
    return (_FOLDER / f"{name}.js").read_text(encoding="utf-8")
