"""%track, its configuration, and the hooks that tell it where cells begin and end."""

from __future__ import annotations

import argparse
import re
import sys
import threading
from typing import Any

from traitlets import Bool, Float, Int, Unicode, Union
from traitlets.config import Configurable

from tensorscope.adapters.ipython import cells as ipython
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, TRACKER, Recording
from tensorscope.capture.tracking.sites import BodyPosition
from tensorscope.errors import UsageError
from tensorscope.frontends.ipython.command import Command, register, unregister
from tensorscope.model.sizes import parse_size
from tensorscope.render.plots import show_figures
from tensorscope.results.run import Run, describe_threshold

_ACTIONS = ("on", "off", "plot")
_TIMED_CELL = re.compile(r"\s*%%time\b.*\n")


class CellHooks:
    """Tells a recording about each cell, from now until `remove()`.

    A cell magic compiles its body under a file name of its own, or runs it as a cell within the
    cell. Either way, its lines are counted as lines of the cell that the user sees.

    A subshell runs cells beside the main shell's. Those get a row only while no other cell runs.
    """

    def __init__(self, shell: Any, recording: Recording, *, in_cell: bool) -> None:
        self._shell = shell
        self._recording = recording
        self._sources: list[str] = []  # of the running cells, outermost first
        self._number = 0
        self._thread = threading.current_thread()  # which runs those cells
        self._nested_files: dict[str, str] = {}  # by source
        shell.events.register("pre_run_cell", self._before)
        shell.events.register("post_run_cell", self._after)
        if in_cell:
            self._begin()
            self._sources.append("")
        else:
            recording.end_cell()

    def remove(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before)
        self._shell.events.unregister("post_run_cell", self._after)
        for file in (*self._nested_files.values(), *ipython.TIMED_FILES):
            TRACKER.sites.set_body(file, None)

    def _before(self, info: Any) -> None:
        with TRACKER.lock:
            thread = threading.current_thread()
            is_beside = bool(self._sources) and thread is not self._thread
            if is_beside and thread is not threading.main_thread() and self._thread.is_alive():
                return
            # A cell with a number of its own is within no other, even one whose end went unseen.
            while self._sources and (is_beside or info.store_history):
                self._close()
            self._thread = thread
            self._open(info.raw_cell)

    def _open(self, source: str) -> None:
        self._sources.append(source)
        if len(self._sources) > 1:
            file = self._nested_files[source] = ipython.file_of(source)
            TRACKER.sites.set_body(file, self._place_of(source))
        else:
            if ipython.has_run(source):
                # Its file name is about to mean the new cell, and JAX's tracebacks hold no more.
                TRACKER.read_records()
            if file := self._nested_files.pop(source, ""):
                TRACKER.sites.set_body(file, None)
            self._begin()
        if timed := _TIMED_CELL.match(source):
            body = source[timed.end() :]
            # A `%time` within it would use the same file name for other lines.
            self._set_timed_body(None if "%time" in body else self._place_of(body))

    def _after(self, result: Any) -> None:
        with TRACKER.lock:
            is_empty = result and not result.info.raw_cell.strip()  # it ends without having begun
            if self._sources and not is_empty and threading.current_thread() is self._thread:
                self._close()

    def _close(self) -> None:
        if _TIMED_CELL.match(self._sources.pop()):
            self._set_timed_body(None)
        if not self._sources:
            self._recording.end_cell()

    def _begin(self) -> None:
        self._number = ipython.running_cell() or 0
        self._recording.begin_cell(self._number)

    def _place_of(self, body: str) -> BodyPosition:
        above, found, _ = self._sources[0].rpartition(body.strip() or "\n")
        return BodyPosition(self._number, above.count("\n") if found else None)

    def _set_timed_body(self, place: BodyPosition | None) -> None:
        for file in ipython.TIMED_FILES:
            TRACKER.sites.set_body(file, place)


class TrackMagic(Configurable):
    """One shell's tracking: its settings, and its latest run."""

    autostart = Bool(False, help="Start tracking when the extension loads.").tag(config=True)
    min_bytes = Union(
        [Int(), Float(), Unicode()],
        default_value=DEFAULT_MIN_BYTES,
        help="The smallest buffer to record, unless `%track on` says otherwise: 65536, '1 MB'.",
    ).tag(config=True)

    recording: Recording | None = None
    _hooks: CellHooks | None = None

    def start(self, min_bytes: int, *, cuda: bool, in_cell: bool) -> Recording:
        """Other settings begin a new table. Live buffers keep their sites."""
        old = self.recording
        if old and old.is_open and (old.min_bytes, old.cuda) == (min_bytes, cuda):
            return old
        self._end_run()
        self.recording = Recording(min_bytes, cuda=cuda)
        self._hooks = CellHooks(self.parent, self.recording, in_cell=in_cell)
        return self.recording

    def stop(self) -> None:
        self._end_run()
        TRACKER.release()

    def _end_run(self) -> None:
        if self._hooks:
            self._hooks.remove()
            self._hooks = None
        if self.recording:
            self.recording.stop()


def _magic_of(shell: Any) -> TrackMagic:
    return next(item for item in shell.configurables if isinstance(item, TrackMagic))


def _track(shell: Any, options: argparse.Namespace) -> Run | None:
    """Record the cell and line behind each buffer, and show what each cell allocated.

    Examples:
      %track on                    start; %mem and %why then show lines
      %track on --min-bytes 1 MB   record only larger buffers
      %track                       show the table of cells
      %track plot                  draw memory over time
      %track off                   stop, and restore the allocators
    """
    magic = _magic_of(shell)
    if options.action == "on":
        min_bytes = parse_size(" ".join(options.min_bytes or ()) or magic.min_bytes)
        notes = magic.start(min_bytes, cuda=options.cuda, in_cell=True).usage().notes
        print(f"Tracking {describe_threshold(min_bytes)}.", *notes, sep="\nnote: ")
    elif options.min_bytes or options.cuda:
        raise UsageError("--min-bytes and --cuda go with `%track on`.")
    elif options.action == "off":
        magic.stop()
        print("Tracking is off.")
    elif magic.recording is None:
        raise UsageError("Nothing has been tracked yet. Start with `%track on`.")
    elif options.action == "plot":
        Run(magic.recording).plot()
        show_figures()
    elif not magic.recording.is_open:
        print("Tracking is off. This was its last run.")
    wants_result = options.returns or options.action is None
    return Run(magic.recording) if wants_result and magic.recording else None


def _track_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", nargs="?", choices=_ACTIONS)
    parser.add_argument(
        "--min-bytes",
        nargs="+",  # `1 MB` needs no quotes
        metavar="SIZE",
        help="the smallest buffer to record (default: 64KiB)",
    )
    parser.add_argument("--cuda", action="store_true", help="give CUDA tensors their lines too")


_COMMAND = Command("track", _track, add_options=_track_options, words=_ACTIONS)


def load(shell: Any) -> None:
    """Add %track. Nothing is hooked unless the configuration asks for it."""
    unload(shell)
    magic = TrackMagic(parent=shell)
    shell.configurables.append(magic)  # where %config finds it
    register(shell, _COMMAND)
    if magic.autostart:
        try:
            magic.start(parse_size(magic.min_bytes), cuda=False, in_cell=False)
        except UsageError as error:
            print(f"TrackMagic.min_bytes: {error}", file=sys.stderr)


def unload(shell: Any) -> None:
    """Stop tracking, restore the allocators and remove %track."""
    for magic in [item for item in shell.configurables if isinstance(item, TrackMagic)]:
        if magic.recording and magic.recording.is_open:
            print("Tracking has stopped. `%track on` starts it again.", file=sys.stderr)
        magic.stop()
        shell.configurables.remove(magic)
        unregister(shell, _COMMAND)
