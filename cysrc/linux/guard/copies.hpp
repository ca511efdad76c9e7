// Stands in for memcpy, memmove and memset. A trap tells only where one access began, in whatever
// order the C library chose; these know the exact length that was asked for.
#pragma once

#include "warden.hpp"

namespace tensorscope {
namespace copies {

// The slot whose buffer the access starts in or near, unless it stays inside a live buffer.
inline Slot* violated_slot(const void* data, size_t nbytes) noexcept {
    Slot* slot = warden.slot_of(data);
    if (!slot || nbytes == 0 || !warden.arena.is_guarding()) return nullptr;
    const Range range = slot->buffer.range;
    const auto start = reinterpret_cast<uintptr_t>(data);
    const bool fits = range.contains(start) && nbytes <= range.end - start;
    return fits && slot->buffer.is_live ? nullptr : slot;
}

// Records an access and opens its pages. Returns how much of it stays clear of other slots.
inline size_t admit(Slot* slot, const void* data, size_t nbytes, bool is_write,
                    uintptr_t caller) noexcept {
    if (!slot) return nbytes;
    const auto start = reinterpret_cast<uintptr_t>(data);
    const size_t asked = std::min<size_t>(nbytes, PTRDIFF_MAX / 2);
    if (Access* access = warden.record(*slot, {start, start + asked}, is_write, caller)) {
        access->is_exact = true;
    }
    const size_t allowed = std::min(nbytes, slot->range.end - start);
    return warden.arena.breach(*slot, {start, start + allowed}) ? allowed : 0;
}

// The write has its record already, and must not be found again in the margins.
inline void finish(Slot* written) noexcept {
    if (written && written->buffer.is_live) Warden::paint_margins(written->buffer);
    warden.arena.seal();
}

// Hooks for memcpy and memmove share this. Old binaries expect memcpy to allow overlap too.
static void* move(void* target, const void* source, size_t nbytes) {
    Slot* const written = violated_slot(target, nbytes);
    Slot* const read = violated_slot(source, nbytes);
    if (!written && !read) return std::memmove(target, source, nbytes);

    const Warden::Lock held(warden.lock);
    const size_t writable = admit(written, target, nbytes, true, TS_CALLER);
    const size_t readable = admit(read, source, nbytes, false, TS_CALLER);
    std::memmove(target, source, std::min(writable, readable));
    finish(written);
    return target;
}

static void* fill(void* target, int byte, size_t nbytes) {
    Slot* const written = violated_slot(target, nbytes);
    if (!written) return std::memset(target, byte, nbytes);

    const Warden::Lock held(warden.lock);
    std::memset(target, byte, admit(written, target, nbytes, true, TS_CALLER));
    finish(written);
    return target;
}

}  // namespace copies
}  // namespace tensorscope
