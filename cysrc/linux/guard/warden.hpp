// The process's guarded buffers, and the record of what has been done to them.
//
// Any thread may call anything here, with or without the GIL, and nothing that holds the lock waits
// for the GIL. The fault handler also takes the lock, and allocates. That is safe here though not
// in general: it runs only for a thread that touched a guard page, which neither this code nor
// malloc ever does.
#pragma once

#include <pthread.h>

#include <array>
#include <mutex>

#include "incidents.hpp"

namespace tensorscope {

class Warden {
  public:
    using Lock = std::lock_guard<std::mutex>;

    std::mutex lock;
    Arena arena;
    Incidents incidents;

    // Never destroyed: libraries free their buffers until the process's last moment.
    static Warden& instance;

    bool begin(size_t most_live, Markers markers, bool reads_frames) {
        const auto unlock = [] { instance.lock.unlock(); };
        static const int forks = pthread_atfork([] { instance.lock.lock(); }, unlock, unlock);
        NativeStack().capture();  // The unwinder sets itself up on first use.
        const Lock held(lock);
        sites_.configure(std::move(markers), reads_frames);
        if (forks != 0 || !arena.begin_guarding(most_live)) return false;
        arena.for_each_live([](const Slot& slot) { paint_margins(slot.buffer); });
        return true;
    }

    bool end() noexcept {
        const Lock held(lock);
        return arena.end_guarding();
    }

    size_t live_count() noexcept {
        const Lock held(lock);
        return arena.live_count();
    }

    Incidents take_incidents() noexcept {
        const Lock held(lock);
        if (arena.is_guarding()) arena.for_each_live([&](Slot& slot) { check_margins(slot); });
        return std::exchange(incidents, {});
    }

    std::map<Line, SiteId> take_lines() {
        const Lock held(lock);
        return sites_.take_lines();
    }

    void code_died() noexcept { sites_.invalidate(); }

    // Null if the buffer is to be left to its library.
    void* allocate(size_t nbytes, size_t alignment, bool zeroed, Library library,
                   const Layout& layout = {}) noexcept {
        if (!arena.is_guarding() || nbytes == 0) return nullptr;
        const Lock held(lock);
        if (!arena.is_guarding()) return nullptr;
        if (arena.is_near_mapping_limit()) {
            ++incidents.counts.near_mapping_limit;
            return nullptr;
        }
        Slot* slot = arena.allocate(nbytes, alignment, zeroed);
        ++(slot ? incidents.counts.guarded : incidents.counts.without_room);
        if (!slot) return nullptr;
        slot->buffer = {slot->buffer.range, library, layout, ++serial_, current_site(), 0, true};
        paint_margins(slot->buffer);
        return slot->buffer.range.bytes();
    }

    // Null if the address is not in the arena. Takes no lock.
    Slot* slot_of(const void* data) const noexcept {
        const auto address = reinterpret_cast<uintptr_t>(data);
        return arena.contains(address) ? &arena.slot_at(address) : nullptr;
    }

    bool still_lives(const Buffer& buffer) noexcept {
        const Lock held(lock);
        const Buffer& latest = arena.slot_at(buffer.range.start).buffer;
        return latest.is_live && latest.serial == buffer.serial;
    }

    // False if the buffer is not one of ours.
    bool free(void* data, uintptr_t caller) noexcept {
        Slot* slot = slot_of(data);
        if (!slot) return false;
        const Lock held(lock);
        if (!slot->buffer.is_live) {
            const uintptr_t start = slot->buffer.range.start;
            record(*slot, {start, start + 1}, true, caller);
            return true;
        }
        if (arena.is_guarding()) {
            check_margins(*slot);
            slot->buffer.freed_at = current_site();
        }
        arena.free(*slot);
        return true;
    }

    // The rest needs the lock.

    SiteId current_site() noexcept {
        try {
            return sites_.current();
        } catch (const std::bad_alloc&) {
            return 0;
        }
    }

    // `instruction` is zero for a write that has only been found afterwards.
    Access* record(const Slot& slot, Range touched, bool is_write, uintptr_t instruction) noexcept {
        const Buffer& buffer = slot.buffer;
        const SiteId site = instruction ? current_site() : 0;
        const Incidents::AccessKey key{instruction,         site,     buffer.allocated_at,
                                       buffer.range.size(), is_write, buffer.is_live};
        Access* access = incidents.record(incidents.accesses, key);
        if (!access) return nullptr;
        if (access->count == 0) {
            access->buffer = buffer;
            access->is_write = is_write;
            access->site = site;
            if (instruction) access->stack.capture(instruction);
        }
        access->extend(touched.start - buffer.range.start, touched.end - 1 - buffer.range.start);
        return access;
    }

    // Bytes that share a page with a buffer cannot trap. They get a pattern, which shows writes.
    static void paint_margins(const Buffer& buffer) noexcept {
        for (const Range margin : margins_of(buffer)) {
            std::memset(margin.bytes(), kPaint, margin.size());
        }
    }

  private:
    static constexpr char kPaint = static_cast<char>(0xA5);
    static constexpr size_t kFrontMargin = 64;

    static std::array<Range, 2> margins_of(const Buffer& buffer) noexcept {
        const Range range = buffer.range, pages = range.pages();
        return {{{std::max(pages.start, range.start - kFrontMargin), range.start},
                 {range.end, pages.end}}};
    }

    void check_margins(const Slot& slot) noexcept {
        for (Range changed : margins_of(slot.buffer)) {
            while (changed.size() && changed.bytes()[0] == kPaint) ++changed.start;
            while (changed.size() && changed.bytes()[changed.size() - 1] == kPaint) --changed.end;
            if (!changed.size()) continue;
            record(slot, changed, true, 0);
            std::memset(changed.bytes(), kPaint, changed.size());
        }
    }

    SiteTable sites_;
    uint64_t serial_ = 0;
};

// Only watch.pyx includes this file.
Warden& Warden::instance = *new Warden;
static Warden& warden = Warden::instance;

// Has the main thread run `task` once it is back in Python, however often that is asked for.
template <void (*task)()>
void run_soon() noexcept {
    static std::atomic<bool> is_requested{false};
    const auto run = [](void*) {
        is_requested = false;
        task();
        return 0;
    };
    if (!is_requested.exchange(true) && Py_AddPendingCall(run, nullptr) != 0) is_requested = false;
}

}  // namespace tensorscope
