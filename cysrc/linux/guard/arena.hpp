// One reservation of address space, cut into slots that each hold a buffer between guard pages:
//
//     | guard: 4 x capacity | capacity, with the buffer at its end | guard: 11 x capacity |
//
// The guard grows with the buffer, so that int8 read as float64 still lands in the buffer's own
// slot. A freed buffer stays inaccessible, and waits in quarantine before its slot is used again.
//
// Between guarded blocks the whole arena is accessible. Buffers that outlive a block then need no
// signal handler, and share one mapping.
#pragma once

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "layouts.hpp"
#include "track/libraries.hpp"
#include "track/sites.hpp"

namespace tensorscope {

static const uintptr_t kPage = sysconf(_SC_PAGESIZE);

inline uintptr_t round_down(uintptr_t value, uintptr_t unit) { return value & ~(unit - 1); }
inline uintptr_t round_up(uintptr_t value, uintptr_t unit) {
    return round_down(value + unit - 1, unit);
}

struct Range {
    uintptr_t start, end;

    size_t size() const { return end - start; }
    char* bytes() const { return reinterpret_cast<char*>(start); }
    Range pages() const { return {round_down(start, kPage), round_up(end, kPage)}; }
    bool contains(uintptr_t address) const { return start <= address && address < end; }

    bool allow() const { return mprotect(bytes(), size(), PROT_READ | PROT_WRITE) == 0; }
    void forbid() const { mprotect(bytes(), size(), PROT_NONE); }
    bool advise(int advice) const { return madvise(bytes(), size(), advice) == 0; }
    bool discard() const { return advise(MADV_DONTNEED); }
};

struct Buffer {
    Range range;
    Library library;
    Layout layout;
    uint64_t serial;
    SiteId allocated_at, freed_at;
    bool is_live;
};

struct Slot {
    Range range;
    Buffer buffer;  // the latest
    bool is_zeroed;
    bool is_apart;     // see `Arena::set_apart`
    bool is_breached;  // some guard page is open, to let an access through
    Slot* next;        // in the quarantine, or among the vacant
    Slot* next_breached;

    size_t capacity() const { return range.size() / 16; }
    Range room() const { return {range.start + 4 * capacity(), range.start + 5 * capacity()}; }
};

// Only `contains`, `slot_at` and `is_guarding` may be called without the owner's lock.
class Arena {
  public:
    bool contains(uintptr_t address) const noexcept {
        return address < used_end_.load(std::memory_order_acquire) && address >= range_.start;
    }

    // For an address that the arena contains. Slots never move, and are in order of address.
    Slot& slot_at(uintptr_t address) const noexcept {
        const auto is_before = [&](const Slot& slot) { return slot.range.end <= address; };
        return *std::partition_point(slots_, slots_ + slot_count_.load(), is_before);
    }

    bool is_guarding() const noexcept { return is_guarding_.load(std::memory_order_relaxed); }
    size_t live_count() const noexcept { return live_count_; }

    template <typename Visit>
    void for_each_live(Visit visit) {
        for (Slot* slot = slots_; slot != slots_ + slot_count_.load(); ++slot) {
            if (slot->buffer.is_live) visit(*slot);
        }
    }

    // Each live buffer takes two of the process's mappings, hence the limit.
    bool begin_guarding(size_t most_live) noexcept {
        if (!slots_ && !reserve()) return false;
        most_live_ = most_live;
        for_each_gap([](Range gap) { gap.forbid(); });
        is_guarding_ = true;
        return true;
    }

    // False if the system would not make the guard pages accessible.
    bool end_guarding() noexcept {
        is_guarding_ = false;
        seal();
        while (Slot* slot = quarantine_.pop()) vacant(slot->capacity()).push(slot);
        quarantined_bytes_ = 0;
        for_each_gap([](Range gap) { gap.discard(); });
        for (size_t index = 0; index < slot_count_; ++index) slots_[index].is_apart = false;
        apart_count_ = 0;
        const Range used{range_.start, used_end_};
        used.advise(MADV_DONTDUMP);
        return used.allow();
    }

    bool is_near_mapping_limit() const noexcept { return live_count_ + apart_count_ >= most_live_; }

    // Null if there is no room. The caller fills in the rest of the slot's buffer.
    Slot* allocate(size_t nbytes, size_t alignment, bool zeroed) noexcept {
        // The library's own allocator must be the one to refuse what can never fit in memory.
        if (nbytes > physical_bytes_) return nullptr;
        const size_t padded = round_up(nbytes, alignment);
        const size_t capacity = capacity_for(padded);
        Slot* slot = vacant(capacity).pop();
        if (!slot && !(slot = add_slot(capacity))) return nullptr;
        set_apart(*slot);

        const uintptr_t start = slot->room().end - padded;
        const Range range{start, start + nbytes};
        if (!range.pages().allow()) {
            vacant(capacity).push(slot);
            return nullptr;
        }
        if (zeroed && !slot->is_zeroed) std::memset(range.bytes(), 0, nbytes);
        slot->is_zeroed = false;
        slot->buffer.range = range;
        slot->buffer.is_live = true;
        ++live_count_;
        return slot;
    }

    void free(Slot& slot) noexcept {
        slot.buffer.is_live = false;
        --live_count_;
        if (!is_guarding()) {
            slot.is_zeroed = slot.room().discard();
            return vacant(slot.capacity()).push(&slot);
        }
        slot.buffer.range.pages().forbid();
        if (slot.capacity() > kLargestKept) slot.is_zeroed = slot.room().discard();
        quarantine_.push(&slot);
        quarantined_bytes_ += weight_of(slot);
        while (quarantine_.size > kQuarantineSlots || quarantined_bytes_ > kQuarantineBytes) {
            Slot* oldest = quarantine_.pop();
            quarantined_bytes_ -= weight_of(*oldest);
            // A slot that will soon be used again keeps its pages, which saves their faults.
            Queue& queue = vacant(oldest->capacity());
            const bool is_spare = queue.size * oldest->capacity() > kLargestKept;
            if (is_spare && !oldest->is_zeroed) oldest->is_zeroed = oldest->room().discard();
            queue.push(oldest);
        }
    }

    // Makes part of a slot accessible until `seal`.
    bool breach(Slot& slot, Range range) noexcept {
        slot.is_zeroed = false;
        if (!slot.is_breached) {
            slot.is_breached = true;
            slot.next_breached = std::exchange(breached_, &slot);
        }
        return range.pages().allow();
    }

    void seal() noexcept {
        for (Slot* slot = std::exchange(breached_, nullptr); slot; slot = slot->next_breached) {
            slot->is_breached = false;
            if (!is_guarding()) continue;
            const Range open = slot->buffer.is_live ? slot->buffer.range.pages()
                                                    : Range{slot->range.end, slot->range.end};
            Range{slot->range.start, open.start}.forbid();
            Range{open.end, slot->range.end}.forbid();
        }
    }

  private:
    static constexpr size_t kMostSlots = 1 << 18;
    static constexpr size_t kQuarantineSlots = 2048;
    static constexpr size_t kQuarantineBytes = 64 << 20;
    static constexpr size_t kLargestKept = 8 << 20;  // A larger buffer loses its contents at once.
    static constexpr size_t kSmallPages = 64;

    struct Queue {
        Slot *first = nullptr, *last = nullptr;
        size_t size = 0;

        void push(Slot* slot) {
            (size++ ? last->next : first) = slot;
            last = slot;
        }
        Slot* pop() {
            if (!size) return nullptr;
            --size;
            return std::exchange(first, first->next);
        }
    };

    static size_t weight_of(const Slot& slot) {
        return slot.capacity() > kLargestKept ? kLargestKept : slot.capacity();
    }

    static bool is_small(size_t capacity) { return capacity <= kSmallPages * kPage; }

    // Any number of pages if that is small, and otherwise a power of two.
    static size_t capacity_for(size_t nbytes) {
        if (is_small(nbytes)) return round_up(nbytes, kPage);
        return size_t{2} << (63 - __builtin_clzl(nbytes - 1));
    }

    Queue& vacant(size_t capacity) {
        if (is_small(capacity)) return vacant_[capacity / kPage];
        return vacant_[kSmallPages + __builtin_ctzl(capacity)];
    }

    // Most of mprotect's time goes on splitting and merging mappings. A flag that its guards lack
    // keeps a slot's room a mapping of its own, even while it is inaccessible like them.
    void set_apart(Slot& slot) noexcept {
        if (slot.is_apart || !is_small(slot.capacity()) || apart_count_ >= most_live_ / 6) return;
        slot.is_apart = slot.room().advise(MADV_DODUMP);
        apart_count_ += slot.is_apart;
    }

    bool reserve() noexcept {
        rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
        getrlimit(RLIMIT_AS, &limit);
        size_t size = round_down(std::min<rlim_t>(rlim_t{4} << 40, limit.rlim_cur / 4), kPage);
        constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        void* start;
        while ((start = mmap(nullptr, size, PROT_NONE, kFlags, -1, 0)) == MAP_FAILED) {
            if ((size = round_down(size / 2, kPage)) == 0) return false;
        }
        if (!(slots_ = static_cast<Slot*>(std::calloc(kMostSlots, sizeof(Slot))))) {
            munmap(start, size);
            return false;
        }
        range_.start = reinterpret_cast<uintptr_t>(start);
        range_.end = range_.start + size;
        range_.advise(MADV_DONTDUMP);
        range_.advise(MADV_NOHUGEPAGE);
        // Mappings can merge again only if they were split from one that had been written to.
        const Range first_page{range_.start, range_.start + kPage};
        if (first_page.allow()) *static_cast<volatile char*>(start) = 0;
        first_page.forbid();
        used_end_ = range_.start;
        physical_bytes_ = sysconf(_SC_PHYS_PAGES) * kPage;
        return true;
    }

    Slot* add_slot(size_t capacity) noexcept {
        const uintptr_t start = used_end_, end = start + 16 * capacity;
        if (end > range_.end || slot_count_ == kMostSlots) return nullptr;
        Slot& slot = slots_[slot_count_];
        slot.range = {start, end};
        slot.is_zeroed = true;
        ++slot_count_;
        used_end_ = end;
        return &slot;
    }

    // Everything but the pages of live buffers.
    template <typename Visit>
    void for_each_gap(Visit visit) {
        uintptr_t start = range_.start;
        for_each_live([&](const Slot& slot) {
            const Range pages = slot.buffer.range.pages();
            visit(Range{std::exchange(start, pages.end), pages.start});
        });
        visit(Range{start, used_end_});
    }

    Range range_{};
    std::atomic<uintptr_t> used_end_{0};
    std::atomic<bool> is_guarding_{false};
    Slot* slots_ = nullptr;
    std::atomic<size_t> slot_count_{0};
    size_t live_count_ = 0, apart_count_ = 0, most_live_ = 0;
    size_t quarantined_bytes_ = 0, physical_bytes_ = 0;
    Queue quarantine_, vacant_[kSmallPages + 64];
    Slot* breached_ = nullptr;
};

}  // namespace tensorscope
