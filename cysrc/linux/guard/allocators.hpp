// Stands in for the libraries' allocators. What the arena does not take is passed on.
#pragma once

#include "warden.hpp"

namespace tensorscope {
namespace allocators {

// A buffer that ends exactly at its guard is still aligned for its items. But NumPy also asks for
// one byte when an array of any type is empty.
inline void* allocate_for_numpy(size_t nbytes, bool zeroed, const Layout& layout) noexcept {
    return warden.allocate(nbytes, nbytes == 1 ? 16 : 1, zeroed, kNumPy, layout);
}

static void* (*next_numpy_malloc)(void*, size_t);
static void* numpy_malloc(void* context, size_t nbytes) {
    void* data = allocate_for_numpy(nbytes, false, layouts::of_newest_array());
    return data ? data : next_numpy_malloc(context, nbytes);
}

static void* (*next_numpy_calloc)(void*, size_t, size_t);
static void* numpy_calloc(void* context, size_t count, size_t size) {
    size_t nbytes;
    const bool overflows = __builtin_mul_overflow(count, size, &nbytes);
    void* data = overflows ? nullptr : allocate_for_numpy(nbytes, true, layouts::of_newest_array());
    return data ? data : next_numpy_calloc(context, count, size);
}

// A guarded buffer always moves, so that a pointer kept across a resize is caught.
static void* (*next_numpy_realloc)(void*, void*, size_t);
static void* numpy_realloc(void* context, void* old, size_t nbytes) {
    const Slot* slot = warden.slot_of(old);
    if (!slot) return next_numpy_realloc(context, old, nbytes);
    void* data = allocate_for_numpy(nbytes, false, {});
    if (!data && !(data = next_numpy_realloc(context, nullptr, nbytes))) return nullptr;
    std::memcpy(data, old, std::min(nbytes, slot->buffer.range.size()));
    warden.free(old, TS_CALLER);
    return data;
}

static void (*next_numpy_free)(void*, void*, size_t);
static void numpy_free(void* context, void* data, size_t nbytes) {
    if (!warden.free(data, TS_CALLER)) next_numpy_free(context, data, nbytes);
}

// torch aligns to 64 bytes for speed, but its kernels need only 16, which hides fewer bytes.
static void* (*next_torch_alloc)(size_t);
static void* torch_alloc(size_t nbytes) {
    void* data = warden.allocate(nbytes, 16, false, kTorch);
    return data ? data : next_torch_alloc(nbytes);
}

static void (*next_torch_free)(void*);
static void torch_free(void* data) {
    if (!warden.free(data, TS_CALLER)) next_torch_free(data);
}

inline void* tensor_alloc(size_t nbytes, size_t alignment) noexcept {
    return warden.allocate(nbytes, alignment, true, kTensorscope);
}

static void tensor_free(void* data) { warden.free(data, TS_CALLER); }

static void (*next_code_dealloc)(PyObject*);
static void code_dealloc(PyObject* code) {
    warden.code_died();
    next_code_dealloc(code);
}

}  // namespace allocators
}  // namespace tensorscope
