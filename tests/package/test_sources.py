"""What the native sources must avoid for MSVC's sake, which no other compiler would report."""

import re
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "cysrc"
PRIVATE_HEADER = re.compile(r"""(?:#\s*include|extern from)\s*["'<]+(?:internal/|pycore_)""")


def test_only_c_files_include_cpythons_private_headers():
    """From 3.14 on they have compound literals and designated initializers, which are not C++."""
    suffixes = {".c", ".h", ".cpp", ".hpp", ".pyx", ".pxd", ".pxi"}
    sources = [path for path in SOURCES.rglob("*") if path.suffix in suffixes]
    including = [path for path in sources if PRIVATE_HEADER.search(path.read_text("utf-8"))]
    assert {path.suffix for path in including} == {".c"}, including
