"""The process's memory as the system sees it."""

import psutil


def resident_bytes() -> int:
    return int(psutil.Process().memory_info().rss)
