"""What to say when the fuse has stopped the user's code."""

from collections.abc import Iterator

from tensorscope.analysis.findings import fixes
from tensorscope.analysis.ledger import Ledger
from tensorscope.analysis.overview import Overview, Row
from tensorscope.model.events import PeakLine
from tensorscope.model.findings import Site
from tensorscope.model.limits import Limit
from tensorscope.model.units import format_bytes

_SMALLEST = 1_000_000
_MOST_FIXES = 3


def describe_stop(site: Site, limit: Limit, refused_bytes: int) -> str:
    asked = f" asked for {format_bytes(refused_bytes)}, and" * (refused_bytes >= _SMALLEST)
    return f"{site}{asked} was stopped with {limit.describe_room()}."


def describe_growth(grown_bytes: int, in_children: int, largest: PeakLine | None) -> Iterator[str]:
    if grown_bytes >= _SMALLEST:
        words = f"Memory had grown by {format_bytes(grown_bytes)}"
        if in_children > grown_bytes / 2:
            words += ", mostly in child processes"
        elif largest and largest.nbytes >= grown_bytes / 10:
            nbytes = min(largest.nbytes, grown_bytes)  # the rest is untouched
            words += f", with {format_bytes(nbytes)} of buffers from {largest.site}"
        yield f"{words}."


def describe_fixes(ledger: Ledger) -> Iterator[str]:
    """The user's largest holders, each with the statement that lets go of it."""
    rows = [row for row in Overview(ledger, ()).rows(3 * _MOST_FIXES) if row.held >= _SMALLEST]
    rows[1:] = [row for row in rows[1:] if not _is_shared(row)]
    lines = [line for row in rows if (line := _fix_for(ledger, row))][:_MOST_FIXES]
    if lines:
        yield "Your variables are kept. To free the largest:"
        yield from (f"    {line}" for line in lines)


def _is_shared(row: Row) -> bool:
    return row.frees < row.held / 2


def _fix_for(ledger: Ledger, row: Row) -> str:
    size, holder = format_bytes(row.held, exact=row.exact), row.holder
    shared = ", but others hold it too" * _is_shared(row)
    if holder.kind == "variable" and holder.name.isidentifier():
        return f"del {holder.name}  # {size}{shared}"
    if holder.kind in ("out", "traceback"):
        return f"{fixes.free(ledger.heap, holder.kind)}  # {size}{shared}"
    if holder.kind == "thread" and not shared:
        # Once the error has left those functions, only its traceback keeps their locals.
        return f"{fixes.free(ledger.heap, 'traceback')}  # {size} in the running functions"
    return ""
