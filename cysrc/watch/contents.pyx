# distutils: language = c++
"""The bytes that a watch covers, and a copy of those whose changes only comparing can show."""

cimport cython
from libc.string cimport memcmp, memcpy
from libcpp.algorithm cimport sort

from tensorscope._native.writes.footprint cimport Footprint

MOST_RUNS = 8_000_000


@cython.final
cdef class Contents:
    """Raises OverflowError if the footprints have more than MOST_RUNS separate runs of bytes."""

    def __init__(self, footprints):
        cdef Footprint footprint
        cdef size_t index, kept = 0
        for footprint in footprints:
            if not footprint.exact:
                raise OverflowError
            for index in range(footprint.starts.size):
                self.add_runs(footprint.lattice(index))
        if len(footprints) > 1:
            sort(self.runs.begin(), self.runs.end())
        for index in range(self.runs.size()):
            if kept and self.runs[index].first <= self.runs[kept - 1].second:
                if self.runs[index].second > self.runs[kept - 1].second:
                    self.runs[kept - 1].second = self.runs[index].second
            else:
                self.runs[kept] = self.runs[index]
                kept += 1
        self.runs.resize(kept)

    cdef int add_runs(self, Lattice lattice) except -1:
        cdef int64_t _repeat
        if not lattice.ndim:
            self.runs.push_back(Run(lattice.start, lattice.start + lattice.run))
            return 0
        lattice.ndim -= 1
        if <int64_t>self.runs.size() + lattice.axes[lattice.ndim].count > MOST_RUNS:
            raise OverflowError
        for _repeat in range(lattice.axes[lattice.ndim].count):
            self.add_runs(lattice)
            lattice.start += lattice.axes[lattice.ndim].stride
        return 0

    def bytes_within(self, int64_t start, int64_t end):
        cdef int64_t total = 0
        cdef size_t index = self.first_run_after(start)
        while index < self.runs.size() and self.runs[index].first < end:
            total += min(self.runs[index].second, end) - max(self.runs[index].first, start)
            index += 1
        return total

    def whole_pages(self, int64_t size):
        """The ranges of pages that hold nothing else."""
        cdef int64_t start, end
        found = []
        for run in self.runs:
            start, end = (run.first + size - 1) & -size, run.second & -size
            if start < end:
                found.append((start, end))
        return found

    def remember(self, list skipped):
        """Copy every byte but those of some sorted ranges, each of which lies within one run."""
        cdef int64_t start
        cdef Py_ssize_t ahead = 0, count = len(skipped)
        for run in self.runs:
            start = run.first
            while ahead < count and skipped[ahead][0] < run.second:
                self.add_piece(start, skipped[ahead][0])
                start = skipped[ahead][1]
                ahead += 1
            self.add_piece(start, run.second)

    cdef int add_piece(self, int64_t start, int64_t end) except -1:
        cdef size_t offset = self.copy.size()
        if start < end:
            self.pieces.push_back(Piece(start, end, offset))
            self.copy.resize(offset + end - start)
            memcpy(&self.copy[offset], <char*>start, end - start)
        return 0

    cdef size_t first_run_after(self, int64_t address) noexcept:
        cdef size_t low = 0, high = self.runs.size(), middle
        while low < high:
            middle = (low + high) // 2
            if self.runs[middle].second <= address:
                low = middle + 1
            else:
                high = middle
        return low

    cpdef bint overlaps(self, int64_t start, int64_t end) noexcept:
        cdef size_t index = self.first_run_after(start)
        return start < end and index < self.runs.size() and self.runs[index].first < end

    cdef Run changes_within(self, int64_t start, int64_t end) noexcept:
        """From the first to the last byte that has changed, or an empty run. Updates the copy."""
        cdef size_t index = 0, high = self.pieces.size(), middle
        cdef int64_t first, last
        cdef char* then
        cdef Run changed = Run(0, 0)
        while index < high:
            middle = (index + high) // 2
            if self.pieces[middle].end <= start:
                index = middle + 1
            else:
                high = middle
        while index < self.pieces.size() and self.pieces[index].start < end:
            first, last = max(self.pieces[index].start, start), min(self.pieces[index].end, end)
            then = &self.copy[self.pieces[index].offset + first - self.pieces[index].start]
            index += 1
            if memcmp(then, <char*>first, last - first) == 0:
                continue
            # Another thread may undo the change meanwhile, so both searches are bounded.
            while first < last - 1 and then[0] == (<char*>first)[0]:
                first, then = first + 1, then + 1
            while last > first + 1 and then[last - first - 1] == (<char*>last)[-1]:
                last -= 1
            memcpy(then, <char*>first, last - first)
            changed = Run(changed.first if changed.second else first, last)
        return changed
