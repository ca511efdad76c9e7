"""The `%track` magic, its configuration, and the hooks that tell it where cells begin and end."""

from __future__ import annotations

import re
from argparse import Namespace

from IPython.core.error import UsageError as MagicUsageError
from IPython.core.interactiveshell import ExecutionInfo, ExecutionResult, InteractiveShell
from IPython.core.magic import Magics, line_magic, magics_class
from IPython.core.magic_arguments import argument, magic_arguments, parse_argstring
from IPython.display import display
from traitlets import Bool, Float, Int, Unicode, Union

from tensorscope.adapters.allocators import ipython
from tensorscope.capture.tracking import DEFAULT_MIN_BYTES, TRACKER, Recording
from tensorscope.capture.tracking.sites import Place
from tensorscope.errors import Error, UsageError
from tensorscope.model.sizes import parse_size
from tensorscope.render.plots import show_figures
from tensorscope.results.run import Run, describe_threshold

_TIMED_CELL = re.compile(r"\s*%%time\b.*\n")


class CellHooks:
    """Tells a recording about each cell, from now until `remove()`.

    A cell magic compiles its body under a file name of its own, or runs it as a cell within the
    cell. Either way, its lines are counted as lines of the cell that the user sees.
    """

    def __init__(self, shell: InteractiveShell, recording: Recording, *, in_cell: bool) -> None:
        self._shell = shell
        self._recording = recording
        self._sources: list[str] = []  # of the running cells, outermost first
        self._number = 0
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

    def _before(self, info: ExecutionInfo) -> None:
        source = info.raw_cell or ""
        # A cell with a number of its own is within no other, even if their ends went unreported.
        while info.store_history and self._sources:
            self._after(None)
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

    def _after(self, result: ExecutionResult | None) -> None:
        # An empty cell ends without having begun.
        if not self._sources or (result and result.info and not result.info.raw_cell.strip()):
            return
        if _TIMED_CELL.match(self._sources.pop()):
            self._set_timed_body(None)
        if not self._sources:
            self._recording.end_cell()

    def _begin(self) -> None:
        self._number = ipython.running_cell() or 0
        self._recording.begin_cell(self._number)

    def _place_of(self, body: str) -> Place:
        above, found, _ = self._sources[0].rpartition(body.strip() or "\n")
        return Place(self._number, above.count("\n") if found else None)

    def _set_timed_body(self, place: Place | None) -> None:
        for file in ipython.TIMED_FILES:
            TRACKER.sites.set_body(file, place)


@magics_class
class TrackMagics(Magics):
    autostart = Bool(False, help="Start tracking when the extension loads.").tag(config=True)
    min_bytes = Union(
        [Int(), Float(), Unicode()],
        default_value=DEFAULT_MIN_BYTES,
        help="The smallest buffer to record, unless `%track on` says otherwise: 65536, '1 MB'.",
    ).tag(config=True)

    _recording: Recording | None = None
    _hooks: CellHooks | None = None

    @magic_arguments()
    @argument("action", nargs="?", choices=("on", "off", "plot"), help="default: show the table")
    @argument("--min-bytes", nargs="+", metavar="SIZE", help="the smallest buffer to record")
    @argument("--cuda", action="store_true", help="give CUDA tensors their lines too")
    @argument("-o", dest="output", action="store_true", help="return the result")
    @line_magic
    def track(self, line: str) -> Run | None:
        """Record the cell and line behind each buffer, and show what each cell allocated."""
        try:
            return self._track(parse_argstring(self.track, line))
        except (Error, MagicUsageError) as error:
            print(error)
            return None

    def _track(self, options: Namespace) -> Run | None:
        if options.action == "on":
            size = " ".join(options.min_bytes).strip("'\"") if options.min_bytes else self.min_bytes
            recording = self.start(parse_size(size), cuda=options.cuda, in_cell=True)
            print(f"Tracking {describe_threshold(recording.min_bytes)}.")
            for note in recording.usage().notes:
                print(f"note: {note}")
        elif options.min_bytes or options.cuda:
            raise UsageError("--min-bytes and --cuda go with `%track on`")
        elif options.action == "off":
            self.stop()
            print("Tracking is off.")
        elif self._recording is None:
            raise UsageError("nothing has been tracked yet: start with `%track on`")
        elif options.action == "plot":
            Run(self._recording).plot()
            show_figures()
        elif not options.output:
            if not self._recording.is_open:
                print("Tracking is off. This is its last run.")
            display(Run(self._recording))
        return Run(self._recording) if options.output and self._recording else None

    def start(self, min_bytes: int, *, cuda: bool, in_cell: bool) -> Recording:
        """Other settings begin a new table. Live buffers keep their sites."""
        old = self._recording
        if old and old.is_open and (old.min_bytes, old.cuda) == (min_bytes, cuda):
            return old
        self._end_run()
        self._recording = Recording(min_bytes, cuda=cuda)
        self._hooks = CellHooks(self.shell, self._recording, in_cell=in_cell)
        return self._recording

    def stop(self) -> None:
        self._end_run()
        TRACKER.release()

    def _end_run(self) -> None:
        if self._hooks:
            self._hooks.remove()
            self._hooks = None
        if self._recording:
            self._recording.stop()


def load(shell: InteractiveShell) -> None:
    """Add `%track`. Nothing is hooked unless the configuration asks for it."""
    magics = TrackMagics(shell)
    shell.register_magics(magics)
    if magics.autostart:
        try:
            magics.start(parse_size(magics.min_bytes), cuda=False, in_cell=False)
        except UsageError as error:
            print(f"TrackMagics.min_bytes: {error}")


def unload(shell: InteractiveShell) -> None:
    """Stop tracking, restore the allocators and remove `%track`."""
    if magics := shell.magics_manager.registry.pop(TrackMagics.__name__, None):
        magics.stop()
        shell.configurables.remove(magics)
        shell.magics_manager.magics["line"].pop("track", None)
