"""All that tensorscope knows about one library."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tensorscope.adapters.base.allocator import Allocator
from tensorscope.adapters.base.heap import HeapAdapter
from tensorscope.adapters.base.operations import Follower
from tensorscope.adapters.base.stored import imported, is_being_imported
from tensorscope.adapters.base.versions import title_of
from tensorscope.adapters.base.writes import WriteRules


@dataclass(frozen=True, slots=True, eq=False)
class Library:
    """Each adapter defines one as `LIBRARY`, with whichever parts the library needs."""

    name: str  # as notes call it
    # One of the last modules that importing the library loads. Nothing is asked before that.
    module: str
    heap: type[HeapAdapter] = HeapAdapter
    allocator: Allocator = field(default_factory=Allocator)
    writes: WriteRules = field(default_factory=WriteRules)
    # The packages whose extension objects keep no native memory to speak of, or none that `heap`
    # does not find, and the beginnings of the full names of the classes that do all the same.
    # Any other extension object is a reason for a deep scan.
    understood: tuple[str, ...] = ()
    opaque: tuple[str, ...] = ()
    # For `%%inplace`: starts to follow the library's operations in this thread.
    follow: Callable[[], Follower] | None = None
    # By a kind of `free`, what lets go of the library's part of it.
    releases: Mapping[str, Callable[[], None]] = field(default_factory=dict)

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    @property
    def title(self) -> str:
        return title_of(self.name, self.module)

    def is_loaded(self) -> bool:
        return imported(self.module) is not None

    def is_loading(self) -> bool:
        """Calling it now can deadlock, as its native code may wait for the import to end."""
        return is_being_imported(self.package) or is_being_imported(self.module)
