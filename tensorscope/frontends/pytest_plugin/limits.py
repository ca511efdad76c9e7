"""The markers that watch a test's body while it runs."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

import pytest

from tensorscope.api.sanitizing import guard
from tensorscope.api.tracking import track
from tensorscope.errors import UnsupportedError, UsageError
from tensorscope.model.findings import Finding
from tensorscope.model.sizes import parse_size
from tensorscope.model.units import format_bytes
from tensorscope.render.findings import finding_blocks
from tensorscope.render.text import to_text
from tensorscope.results.sanitize import gaps_of


@contextmanager
def peak_limited(marker: pytest.Mark) -> Iterator[None]:
    limit = _limit_of(marker)
    with track(min_bytes=0) as run:  # many small buffers make a peak too
        yield
    if run.peak_bytes > limit:
        pytest.fail(
            f"The test's buffers peaked at {format_bytes(run.peak_bytes)}, over its limit of "
            f"{format_bytes(limit)}.\n{run}\n"
            "To lower it: delete each of these sooner, or compute it in place or in chunks.",
            pytrace=False,
        )
    _warn_of_gaps(marker, run.notes)


def _limit_of(marker: pytest.Mark) -> int:
    sizes = [*marker.args, *marker.kwargs.values()]
    if len(sizes) != 1 or marker.kwargs.keys() - {"size"}:
        problem = 'Give one size, as in "100 MB".'
    else:
        try:
            return parse_size(sizes[0])
        except UsageError as error:
            problem = str(error)
    pytest.fail(f"{marker.name}: {problem}", pytrace=False)


@contextmanager
def guarded(marker: pytest.Mark) -> Iterator[None]:
    if marker.args or marker.kwargs:
        pytest.fail(f"{marker.name} takes no arguments.", pytrace=False)
    with ExitStack() as stack:
        try:
            watch = stack.enter_context(guard())
        except UnsupportedError as error:
            pytest.skip(str(error))
        try:
            yield
        except BaseException as error:
            if watch.findings:  # They may well be why it failed.
                error.add_note(_describe(watch.findings))
            raise
    if watch.findings:
        pytest.fail(_describe(watch.findings), pytrace=False)
    _warn_of_gaps(marker, gaps_of(watch))


def _describe(findings: Sequence[Finding]) -> str:
    return to_text(finding_blocks(findings)).strip()


def _warn_of_gaps(marker: pytest.Mark, notes: Iterable[str]) -> None:
    for note in notes:
        warnings.warn(f"{marker.name} may have missed memory: {note}", stacklevel=1)
