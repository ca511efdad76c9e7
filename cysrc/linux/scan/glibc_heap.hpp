// Lists the blocks that glibc's malloc has handed out, without symbols.
//
// Only the layout of a chunk is taken on trust. Distributions patch the rest without changing the
// version, so an arena's fields are found from the chunks that they point to, and the total is
// checked against malloc's own.
#pragma once

#include <sys/syscall.h>

#include "blocks.hpp"

namespace tensorscope {
namespace scan {

class GlibcHeap {
  public:
    GlibcHeap(const Request& request, AddressSpace& space, Blocks& blocks)
        : request_(request), space_(space), blocks_(blocks) {}

    void list() {
        const uintptr_t start = (request_.heap_start + kGranule - 1) & -kGranule;
        const uintptr_t end = syscall(SYS_brk, 0);
        const auto has_it = [&](Range each) { return each.contains(start) && end <= each.end; };
        const bool is_used = std::any_of(space_.anonymous.begin(), space_.anonymous.end(), has_it);
        const uintptr_t top = is_used ? list_heap({start, end}) : 0;
        for (const Segment& each : space_.globals) {
            if (request_.libc.contains(each.range.start)) add_arena(each.range, top);
        }
        for (const Range& range : space_.anonymous) {
            for (uintptr_t at = (range.start + kHeapSize - 1) & -kHeapSize; at < range.end;
                 at += kHeapSize) {
                if (is_heap(at, range)) list_threads_heap(at);
            }
        }
        for (const Range& range : space_.anonymous) list_mapped_chunks(range);
        for (uintptr_t field : top_fields_) drop_fast_chunks(field);

        // Other threads go on allocating until their memory has been copied.
        const uint64_t expected = request_.malloc_bytes;
        const uint64_t error = std::max(used_, expected) - std::min(used_, expected);
        if (error > expected / 50 + (16 << 20)) end_with(kInconsistent);
        drop_cached_chunks();
    }

    uint64_t resident_bytes = 0;  // of the heaps and mapped chunks, with what is free in them

  private:
    static constexpr uintptr_t kHeapSize = 64 << 20;  // and its alignment
    static constexpr uintptr_t kHeader = 16, kSmallestChunk = 32;
    static constexpr uintptr_t kPreviousInUse = 1, kMapped = 2, kFlags = 7;
    static constexpr int kFastBins = 10;
    static constexpr uintptr_t kLockToTop = 96, kSmallestArena = 2048;

    static uintptr_t size_of(uintptr_t chunk) { return word_at(chunk, 1) & ~kFlags; }

    static bool fits(uintptr_t chunk, uintptr_t end) {
        const uintptr_t size = size_of(chunk);
        return size >= kSmallestChunk && size % kGranule == 0 && size <= end - chunk;
    }

    void add(uintptr_t chunk, uintptr_t size, uint8_t traits) {
        const Range range = {chunk + kHeader, chunk + size};
        used_ += size;
        const Range* arena = first_within(request_.arenas, range);
        if (!arena) return blocks_.add(range, traits);
        const Range* part = first_within(request_.arena_blocks, *arena);
        for (; part && part != request_.arena_blocks.end() && part->end <= arena->end; ++part) {
            blocks_.add({part->start, (part->end + kGranule - 1) & -kGranule}, 0);
        }
    }

    static const Range* first_within(Items<Range> ranges, Range outer) {
        const auto starts_before = [](Range each, uintptr_t at) { return each.start < at; };
        const Range* found = std::lower_bound(ranges.begin(), ranges.end(), outer.start, starts_before);
        // A chunk's last word lies in the next one's header.
        return found != ranges.end() && found->end <= outer.end + kGranule ? found : nullptr;
    }

    void claim(Range range) {
        space_.set_use(range, kMalloc);
        resident_bytes += space_.resident_bytes(range);
    }

    // Returns the top chunk, or 0 for a heap that is full and ends in a marker instead.
    uintptr_t list_heap(Range heap) {
        claim(heap);
        for (uintptr_t chunk = heap.start; chunk + kHeader <= heap.end;) {
            const uintptr_t size = size_of(chunk), next = chunk + size;
            if (!fits(chunk, heap.end)) break_off(chunk, heap.end);
            if (size < kSmallestChunk) break;
            if (next + kHeader > heap.end) return chunk;
            __builtin_prefetch(reinterpret_cast<void*>(next + 512));
            if (word_at(next, 1) & kPreviousInUse) add(chunk, size, kChunk);
            chunk = next;
        }
        return 0;
    }

    static void break_off(uintptr_t chunk, uintptr_t end) {
        const bool is_marker = size_of(chunk) < kSmallestChunk && end - chunk <= 4 * kHeader;
        if (!is_marker) end_with(kInconsistent);
    }

    // A heap starts with its arena, the previous heap, its size, and how much of it is writable.
    bool is_heap(uintptr_t at, Range mapping) const {
        if (!space_.is_resident(at)) return false;
        const uintptr_t arena = word_at(at), size = word_at(at, 2), writable = word_at(at, 3);
        return arena % kHeapSize >= 4 * sizeof(uintptr_t) && arena % kHeapSize < 128 &&
               space_.is_resident(arena) && word_at(at, 1) % kHeapSize == 0 && size &&
               size % kPage == 0 && size <= writable && writable <= kHeapSize &&
               at + size <= mapping.end;
    }

    void list_threads_heap(uintptr_t heap) {
        const uintptr_t arena = word_at(heap), end = heap + word_at(heap, 2);
        require_unlocked(arena);
        uintptr_t first = heap + arena % kHeapSize;
        if (first == arena) {
            for (first += kSmallestArena; !starts_chunks(first, end); first += kGranule) {
                if (first > arena + 2 * kSmallestArena) end_with(kInconsistent);
            }
        }
        add_arena({arena, arena + kSmallestArena}, list_heap({first, end}));
    }

    static bool starts_chunks(uintptr_t chunk, uintptr_t end) {
        if (!(word_at(chunk, 1) & kPreviousInUse)) return false;
        for (int count = 0; count < 8 && chunk + 4 * kHeader < end; ++count) {
            if (!fits(chunk, end)) return false;
            chunk += size_of(chunk);
        }
        return true;
    }

    void add_arena(Range within, uintptr_t top) {
        for (uintptr_t at = within.start + kLockToTop; top && at < within.end; at += 8) {
            if (word_at(at) != top) continue;
            require_unlocked(at - kLockToTop);
            return top_fields_.push(at);
        }
    }

    void require_unlocked(uintptr_t lock) const {
        const int state = *reinterpret_cast<const int*>(lock);
        if ((state == 1 || state == 2) && !request_.is_last_try) end_with(kBusy);
    }

    void list_mapped_chunks(Range range) {
        for (uintptr_t at = range.start; at < range.end;) {
            const bool is_mapped = space_.use_at(at) == kUnclaimed && word_at(at) == 0 &&
                                   word_at(at, 1) % space_.system_page == kMapped;
            if (is_mapped && fits(at, range.end)) {
                claim({at, at + size_of(at)});
                add(at, size_of(at), 0);
                at += size_of(at);
            } else {
                at += space_.system_page;
            }
        }
    }

    Block* chunk_at(uintptr_t chunk) {
        Block* block = blocks_.find(chunk + kHeader);
        return block && block->start == chunk + kHeader && block->is_live_chunk() ? block : nullptr;
    }

    // These are free, though their neighbours say otherwise. Their lists lie just before the top.
    void drop_fast_chunks(uintptr_t top_field) {
        for (uint32_t bin = 0; bin < kFastBins; ++bin) {
            Block* block = chunk_at(word_at(top_field, ptrdiff_t(bin) - kFastBins));
            while (block && block->granules == bin + 1) {
                block->traits |= kFree;
                used_ -= kHeader + block->granules * kGranule;
                const uintptr_t link = word_at(block->start), mangled = link ^ block->start >> 12;
                block = chunk_at(link) ? chunk_at(link) : chunk_at(mangled);
            }
        }
    }

    // The key is one random word, or before glibc 2.34 the address of each thread's own cache.
    void drop_cached_chunks() {
        const Block* own_cache = chunk_at(request_.cache_key - kHeader);
        for (Block& block : blocks_) {
            if (!block.is_live_chunk() || block.granules > 64) continue;
            const uintptr_t key = word_at(block.start, 1);
            const Block* cache = own_cache ? chunk_at(key - kHeader) : nullptr;
            if (cache ? cache->granules == own_cache->granules : key && key == request_.cache_key) {
                block.traits |= kFree;
            }
        }
    }

    const Request& request_;
    AddressSpace& space_;
    Blocks& blocks_;
    List<uintptr_t> top_fields_;
    uint64_t used_ = 0;
};

}  // namespace scan
}  // namespace tensorscope
