from typing import Any

from typing_extensions import Buffer

def parse_regions(smaps: bytes) -> list[list[Any]]: ...
def sum_by_region(
    starts: Buffer, addresses: Buffer, sizes: Buffer, origins: Buffer, wanted: Buffer
) -> dict[int, tuple[int, int]]: ...
