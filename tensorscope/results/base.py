"""What every result has: notes, text, rich display and a JSON-ready form."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from tensorscope._native.heap.interpreter import CollectorPause
from tensorscope.adapters.ipython.shell import active_shell
from tensorscope.errors import UnsupportedError
from tensorscope.render.document import Block, muted, paragraph
from tensorscope.render.html import to_html
from tensorscope.render.text import to_text

if TYPE_CHECKING:
    from tensorscope.browser.protocol import Json, Showing, Source
    from tensorscope.browser.widgets import ResultWidget


class Result(ABC):
    """Subclasses are frozen dataclasses, declared with `repr=False`, that have `notes`."""

    notes: tuple[str, ...]

    @abstractmethod
    def _report(self) -> list[Block]:
        """The report, without its notes."""

    def to_dict(self) -> dict[str, Any]:
        """The public attributes, as data that `json.dumps` accepts."""
        return plain_fields(self)

    def widget(self, *, live: bool = False) -> ResultWidget:
        """The result as an ipywidget. A live one asks its question again after each cell."""
        try:
            from tensorscope.browser.widgets import ResultWidget
        except ImportError as error:
            raise UnsupportedError(f"Widgets need anywidget, but: {error}.") from None
        with CollectorPause():
            return ResultWidget(showing(self), live=live)

    def _blocks(self) -> list[Block]:
        return [*self._report(), *(paragraph(muted(f"note: {note}")) for note in self.notes)]

    def __repr__(self) -> str:
        return to_text(self._blocks())

    def _repr_html_(self) -> str:
        return to_html(self._blocks())

    def _repr_mimebundle_(self, **options: object) -> Json:
        """Beside the text and the HTML, the data from which JupyterLab draws the view."""
        from tensorscope.browser.protocol import MIME_TYPE
        from tensorscope.browser.settings import wants_views

        if not wants_views(active_shell()):
            return {}
        with CollectorPause():
            source = self._source()
            return {} if source.is_report else {MIME_TYPE: source.payload()}

    def _source(self) -> Source:
        """What the browser draws. Its modules are imported only when something is drawn."""
        from tensorscope.browser.protocol import Source
        from tensorscope.browser.views.report import report_view

        return Source(report_view(self._report()), self.notes)

    def _question(self) -> Callable[[], Result] | None:
        """A way to get this result anew, if there is one. It holds no snapshot."""
        return None


_R = TypeVar("_R", bound=Result)


def publish(cls: type[_R], answer: object, *private: object) -> _R:
    """A result with its public attributes taken from an answer, and then its private ones."""
    names = (each.name for each in dataclasses.fields(cls))  # type: ignore[arg-type]
    return cls(*(getattr(answer, name) for name in names if not name.startswith("_")), *private)


def showing(result: Result) -> Showing:
    """All that the browser needs of a result."""
    from tensorscope.browser.protocol import Showing

    ask = result._question()
    again = None if ask is None else lambda: showing(ask())
    return Showing(repr(result), result._repr_html_(), result._source(), again)


def with_rows(result: _R, count: int) -> _R:
    """A snapshot, or the workers' snapshots, with a report of this length."""
    return dataclasses.replace(result, _rows=count)  # type: ignore[type-var]


def plain_fields(record: Any) -> dict[str, Any]:
    names = (field.name for field in dataclasses.fields(record))
    return {name: plain(getattr(record, name)) for name in names if not name.startswith("_")}


def plain(value: Any) -> Any:
    """Dataclasses as dicts and tuples as lists, all the way down."""
    if isinstance(value, Result):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return plain_fields(value)
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    return value
