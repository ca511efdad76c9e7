"""Says what the guard's records mean."""

import math
import mmap
from collections.abc import Iterator, Mapping, Sequence

from tensorscope.adapters.base.strides import describe_layout
from tensorscope.model.findings import Finding, Site
from tensorscope.sanitize.guard.incidents import Access, BareRelease
from tensorscope.sanitize.libraries import AddressBook, describe_culprit

Sites = Mapping[int, Site | None]

_OWNERS = {"numpy": "NumPy", "torch": "torch", "tensorscope": "ts.Tensor"}
_WIDENINGS = (2, 4, 8)


def findings_of(
    accesses: Sequence[Access], releases: Sequence[BareRelease], sites: Sites
) -> tuple[Finding, ...]:
    """One finding for each culprit, line and line of allocation, in order of first appearance."""
    book = AddressBook()
    numbered = [*_access_findings(accesses, sites, book), *_release_findings(releases, sites, book)]
    return tuple(finding for _, finding in sorted(numbered, key=lambda pair: pair[0]))


def _access_findings(
    accesses: Sequence[Access], sites: Sites, book: AddressBook
) -> Iterator[tuple[int, Finding]]:
    trapped = {
        (each.allocated_at, each.nbytes) for each in accesses if each.is_write and each.stack
    }
    bugs: dict[tuple[str, str, Site | None, Site | None], Access] = {}
    for access in accesses:
        if not access.stack and (access.allocated_at, access.nbytes) in trapped:
            continue  # the same overrun, on its way to the guard page
        culprit = describe_culprit(book.frames(access.stack)) if access.stack else "Something"
        key = access.kind, culprit, sites.get(access.site), sites.get(access.allocated_at)
        first = bugs.setdefault(key, access)
        if first.nbytes == access.nbytes:
            bugs[key] = first.joined_with(access)
    for (kind, culprit, site, origin), access in bugs.items():
        explain = _explain_stale if access.is_freed else _explain_overrun
        verb = "wrote" if access.is_write else "read"
        message = f"{culprit} {verb} {explain(access, sites)}"
        yield (
            access.site or access.allocated_at,
            Finding(kind, message, access.nbytes, site=site or origin),
        )


def _explain_overrun(access: Access, sites: Sites) -> str:
    reaches = []
    if access.lowest < 0:
        reaches.append(f"{-access.lowest:,} B before the start")
    if (excess := access.highest + 1 - access.nbytes) > 0:
        reaches.append(f"{'' if access.is_exact else 'at least '}{excess:,} B past the end")
    what = f"{' and '.join(reaches)} of {_buffer(access, sites)}{_during(sites.get(access.site))}."
    if not access.stack:
        return (
            f"{what} The bytes share a page with the buffer, so the write was only found"
            " afterwards. Check the bounds in the native code that was given it."
        )
    if factor := _widening(access):
        return (
            f"{what} The access covers {factor}× its size, which suggests a dtype mix-up"
            f"{_item_sizes(access, factor)}. Convert the buffer before the call, or size the access"
            " by its item size."
        )
    return f"{what} Check the bounds in that function."


def _explain_stale(access: Access, sites: Sites) -> str:
    extent = f"byte {access.lowest:,}"
    if access.highest > access.lowest:
        extent = f"bytes {access.lowest:,} to {access.highest:,}"
    freed = f" in {site}" if (site := sites.get(access.freed_at)) else ""
    return (
        f"{extent} of {_buffer(access, sites)}{_during(sites.get(access.site))}, after it was"
        f" freed{freed}. Keep its owner alive, and unresized, for as long as the pointer is in use."
    )


def _widening(access: Access) -> int | None:
    """The multiple of the buffer's size at which the access ended, if it is a telling one."""
    # A trap gives the start of an access. Its width is at most the step from the one before.
    step = 1 if access.is_exact else access.highest - access.second_highest
    width = min(step, mmap.PAGESIZE)
    return next((n for n in _WIDENINGS if 0 < n * access.nbytes - access.highest <= width), None)


def _item_sizes(access: Access, factor: int) -> str:
    if not (access.dtype and (items := math.prod(access.shape))):
        return ""
    return f": {access.dtype} taken for a type of {access.nbytes // items * factor} bytes"


def _buffer(access: Access, sites: Sites) -> str:
    layout = f"{describe_layout(access.dtype, access.shape)}, " if access.dtype else ""
    origin = f", allocated in {site}" if (site := sites.get(access.allocated_at)) else ""
    return f"a {_OWNERS[access.library]} buffer ({layout}{access.nbytes:,} B{origin})"


def _during(site: Site | None) -> str:
    return f", during {site}" if site else ""


def _release_findings(
    releases: Sequence[BareRelease], sites: Sites, book: AddressBook
) -> Iterator[tuple[int, Finding]]:
    bugs: dict[tuple[str, str, str, Site | None], list[BareRelease]] = {}
    for release in releases:
        what = "a buffer export of" if release.is_export else "its reference to"
        culprit = describe_culprit(book.frames(release.stack))
        thread = f"the {'native ' if release.is_native_thread else ''}thread {release.thread_name}"
        key = culprit, f"{what} a `{release.type_name}`", thread, sites.get(release.site)
        bugs.setdefault(key, []).append(release)
    for (culprit, what, thread, site), alike in bugs.items():
        first, times = alike[0], sum(release.times for release in alike)
        repeats = f", {times:,} times" if times > 1 else ""
        message = (
            f"{culprit} released {what} without the GIL, on {thread}"
            f" (id {first.thread_id}){_during(site)}{repeats}."
            " The release was deferred. Put it between `PyGILState_Ensure` and"
            " `PyGILState_Release`."
        )
        yield first.site, Finding("release-without-gil", message, first.nbytes, site=site)
