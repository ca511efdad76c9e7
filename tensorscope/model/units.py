"""Sizes and counts as people read them."""

_UNITS = ("kB", "MB", "GB", "TB", "PB")


def format_bytes(nbytes: int, *, exact: bool = True) -> str:
    """Three significant digits, in powers of 1,000. A lower bound says "at least"."""
    if not exact:
        return f"at least {format_bytes(nbytes)}"
    if abs(nbytes) < 1000:
        return f"{nbytes} B"
    value = float(nbytes)
    for unit in _UNITS:
        value /= 1000
        if abs(value) < 999.5:
            return f"{value:.3g} {unit}"
    return f"{value:,.0f} {_UNITS[-1]}"


def format_estimate(nbytes: int) -> str:
    return f"about {format_bytes(nbytes)}"


def plural(count: int, noun: str) -> str:
    """`1 buffer`, `1,200 buffers`, `3 entries`."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun[:-1]}ies" if noun.endswith("ry") else f"{count:,} {noun}s"
