// Divides all of the frozen copy's memory into blocks, and sets aside those that are spoken for.
#pragma once

#include "glibc_heap.hpp"
#include "python_memory.hpp"

namespace tensorscope {
namespace scan {

class Survey {
  public:
    const Request& request;
    AddressSpace space;
    Blocks blocks;
    PythonMemory python;
    uint64_t malloc_resident_bytes;
    uint32_t malloc_blocks;  // those come first

    explicit Survey(const Request& asked)
        : request(asked), space(asked.libraries), blocks(space), python(asked, space, blocks) {
        extent_ = {space.anonymous[0].start, space.anonymous[space.anonymous.size - 1].end};
        GlibcHeap heap(request, space, blocks);
        heap.list();
        malloc_resident_bytes = heap.resident_bytes;
        malloc_blocks = blocks.size();
        python.list_pools();
        set_own_tables_aside();
        for (Range& stack : space.stacks) set_stack_aside(stack);
        for (const Range& buffer : request.buffers) set_buffer_aside(buffer);
        for (const Root& container : request.containers) set_tables_aside(container);
        cut_unclaimed_memory();
        for (const Range& buffer : request.buffers) set_pieces_aside(buffer);
    }

    // Calls `visit` with each resident word that points to where blocks may be, and its address.
    template <typename Visit>
    void for_pointers(Range range, Visit visit) const {
        // Most words are numbers or text, which this rules out without a look at any table.
        const uintptr_t low = extent_.start, span = extent_.end - low;
        space.for_resident(range, [&](Range part) {
            for (uintptr_t at = part.start; at < part.end; at += sizeof(uintptr_t)) {
                if (word_at(at) - low >= span) continue;
                if (const Use use = space.use_at(word_at(at)); may_hold_blocks(use)) {
                    visit(word_at(at), use, at);
                }
            }
        });
    }

    static Range contents_of(const Block& block) {
        const uintptr_t tail = block.traits & kChunk ? sizeof(uintptr_t) : 0;
        return {block.start, block.traits & kNumbers ? block.start : block.range().end + tail};
    }

    static Range words_of(const Root& root) {
        return {root.address, root.address + root.words * sizeof(uintptr_t)};
    }

  private:
    static constexpr uintptr_t kSmallestSampled = 256 << 10;
    Range extent_;

    // They lie where large blocks were freed, and so where many stale words point.
    void set_own_tables_aside() {
        const Range* known = request.earlier.begin();
        for_unclaimed([&](Range run) {
            for (uintptr_t page = run.start; page < run.end; page += kPage) {
                while (known != request.earlier.end() && known->end <= page) ++known;
                const bool is_new = known == request.earlier.end() || !known->contains(page);
                if (is_new) space.set_use({page, page + kPage}, kNothing);
            }
        });
    }

    void set_stack_aside(Range& stack) {
        uintptr_t end = stack.start;
        for (; end < stack.end && space.use_at(end) != kMalloc && space.use_at(end) != kPool;
             end += kPage) {
            if (space.is_resident(end)) space.set_use({end, end + kPage}, kStack);
        }
        stack.end = end;
    }

    // A small array within a library's large arena says nothing about the rest of that.
    void set_buffer_aside(Range buffer) {
        if (space.use_at(buffer.start) == kMalloc) {
            Block* block = blocks.find(buffer.start);
            if (!block) block = blocks.find(buffer.start - buffer.start % kPage + kGranule);
            const uintptr_t nbytes = buffer.end - buffer.start;
            if (block && 2 * nbytes >= block->granules * kGranule) block->traits |= kBuffer;
            return;
        }
        for (uintptr_t page = (buffer.start + kPage - 1) & -kPage; page + kPage <= buffer.end;
             page += kPage) {
            if (space.use_at(page) == kUnclaimed) space.set_use({page, page + kPage}, kData);
        }
    }

    void set_pieces_aside(Range buffer) {
        for (uintptr_t at : {buffer.start, buffer.end - 1}) {
            Block* piece = space.use_at(at) == kUnclaimed ? blocks.find(at) : nullptr;
            if (piece) piece->traits |= kBuffer;
        }
    }

    void set_tables_aside(const Root& container) {
        for_pointers(words_of(container), [&](uintptr_t target, Use use, uintptr_t) {
            Block* table = use == kMalloc ? blocks.find(target) : nullptr;
            if (table && table->start == target) table->traits |= kPythons;
        });
    }

    bool has_only_numbers(const Block& block) const {
        const Range range = block.range();
        if (range.end - range.start < kSmallestSampled) return false;
        bool has_pointer = false;
        const auto note = [&](uintptr_t, Use, uintptr_t) { has_pointer = true; };
        for_pointers({range.start, range.start + 1024}, note);
        for (uintptr_t at = range.start; at + 256 <= range.end && !has_pointer; at += 16 << 10) {
            for_pointers({at, at + 256}, note);
        }
        return !has_pointer;
    }

    // Nothing is known of an allocator that a library brings along, but that its blocks start where
    // something points. So its memory is cut at each such address.
    void cut_unclaimed_memory() {
        const auto cut = [&](uintptr_t target, Use use, uintptr_t) {
            const bool was_mallocs = target % kPage == kGranule;  // as its mapped blocks begin
            if (use == kUnclaimed && target % kGranule == 0 && !was_mallocs) {
                blocks.mark_start(target);
            }
        };
        for (Block& block : blocks) {
            __builtin_prefetch(reinterpret_cast<void*>(block.start + 2048));
            if (has_only_numbers(block)) block.traits |= kNumbers;
            if (!(block.traits & (kFree | kBuffer | kPythons)))
                for_pointers(contents_of(block), cut);
        }
        for (const Segment& each : space.globals) for_pointers(each.range, cut);
        python.for_live_blocks([&](Range block) { for_pointers(block, cut); });
        for_unclaimed([&](Range run) { for_pointers(run, cut); });
        for_unclaimed([&](Range run) { add_pieces(run); });
    }

    template <typename Visit>
    void for_unclaimed(Visit visit) {
        for (const Range& range : space.anonymous) {
            for (uintptr_t at = range.start; at < range.end; at += kPage) {
                const uintptr_t start = at;
                while (at < range.end && space.use_at(at) == kUnclaimed) at += kPage;
                if (at > start) visit(Range{start, at});
            }
        }
    }

    void add_pieces(Range run) {
        uintptr_t start = run.start;
        for (uintptr_t at = run.start; at < run.end; at += 64 * kGranule) {
            uint64_t cuts = space.starts_at(at).bits[at % kPage / kGranule / 64];
            for (; cuts; cuts &= cuts - 1) {
                const uintptr_t cut = at + __builtin_ctzll(cuts) * kGranule;
                if (cut > start) add_piece({start, cut});
                start = cut;
            }
        }
        add_piece({start, run.end});
    }

    void add_piece(Range piece) {
        blocks.add(piece, 0);
        Block& block = blocks[blocks.size() - 1];
        if (has_only_numbers(block)) block.traits |= kNumbers;
    }
};

}  // namespace scan
}  // namespace tensorscope
