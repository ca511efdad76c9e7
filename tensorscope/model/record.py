"""What a process's record says. cysrc/linux/limit/record_page.hpp writes it."""

import json
import re
import zlib
from dataclasses import dataclass

from tensorscope.errors import UsageError
from tensorscope.model.archive.encoding import decode
from tensorscope.model.events import PeakLine
from tensorscope.model.findings import Site
from tensorscope.model.limits import Limit

SIZE = 4096
_VERSION = 1
_HEAD = re.compile(rb"tensorscope record (\d{1,9}) ([0-9a-f]{8})\n")
_LATEST_TIME = 2**34


@dataclass(frozen=True, slots=True)
class ProcessRecord:
    pid: int
    time: int  # in seconds since 1970
    cell: int | None  # that was running
    cell_id: str | None  # by which a notebook knows that cell
    site: Site | None
    resident_bytes: int
    limit: Limit | None
    timeline: tuple[int, ...]  # the most that was resident in each of the last seconds
    lines: tuple[PeakLine, ...]  # whose live buffers were largest

    @property
    def was_out_of_memory(self) -> bool:
        """Whether the limit was near, or less than a tenth of a second's growth away."""
        if self.limit is None:
            return False
        rise = self.resident_bytes - min(self.timeline[-2:], default=self.resident_bytes)
        return self.limit.is_near or self.limit.room_bytes <= rise / 10


def parse_record(content: bytes, name: str) -> ProcessRecord:
    head = _HEAD.match(content)
    if head and int(head[1]) > _VERSION:
        raise UsageError(f"{name} was written by a newer tensorscope. Upgrade to read it.")
    try:
        if not head or zlib.adler32(body := content[head.end() :]) != int(head[2], 16):
            raise ValueError
        record: ProcessRecord = decode(ProcessRecord, json.loads(body))
        if record.time > _LATEST_TIME:
            raise ValueError
    except (ValueError, RecursionError):
        raise UsageError(
            f"{name} is cut short or damaged. Delete it to see the record before it."
        ) from None
    return record
