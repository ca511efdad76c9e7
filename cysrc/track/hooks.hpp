// The functions that stand in the libraries' slots. Each passes its call on unchanged, so huge
// pages, lazily zeroed memory and the libraries' own caches work as before.
#pragma once

#include "live_blocks.hpp"

namespace tensorscope {
namespace hooks {

inline void* allocated(void* data, size_t nbytes, Library library) noexcept {
    if (LiveBlocks::instance.wants(nbytes)) LiveBlocks::instance.record_allocation(data, nbytes, library);
    return data;
}

inline void freeing(void* data) noexcept {
    if (LiveBlocks::instance.may_hold(data)) LiveBlocks::instance.record_free(data);
}

static void* (*next_numpy_malloc)(void*, size_t);
static void* numpy_malloc(void* context, size_t nbytes) {
    return allocated(next_numpy_malloc(context, nbytes), nbytes, kNumPy);
}

static void* (*next_numpy_calloc)(void*, size_t, size_t);
static void* numpy_calloc(void* context, size_t count, size_t size) {
    return allocated(next_numpy_calloc(context, count, size), count * size, kNumPy);
}

// The old block is freed only if this succeeds, and by then its address may have a new owner.
static void* (*next_numpy_realloc)(void*, void*, size_t);
static void* numpy_realloc(void* context, void* old, size_t nbytes) {
    const uint64_t serial = LiveBlocks::instance.serial_of(old);
    void* data = next_numpy_realloc(context, old, nbytes);
    if (data && serial) LiveBlocks::instance.record_past_free(old, serial);
    return allocated(data, nbytes, kNumPy);
}

// NumPy sometimes passes the wrong size here, so it cannot be used to skip small blocks.
static void (*next_numpy_free)(void*, void*, size_t);
static void numpy_free(void* context, void* data, size_t nbytes) {
    freeing(data);
    next_numpy_free(context, data, nbytes);
}

// torch reports failure by a C++ exception, which must pass through.
static void* (*next_torch_alloc)(size_t);
static void* torch_alloc(size_t nbytes) {
    return allocated(next_torch_alloc(nbytes), nbytes, kTorch);
}

static void (*next_torch_free)(void*);
static void torch_free(void* data) {
    freeing(data);
    next_torch_free(data);
}

static void (*next_code_dealloc)(PyObject*);
static void code_dealloc(PyObject* code) {
    LiveBlocks::instance.code_died();
    next_code_dealloc(code);
}

}  // namespace hooks
}  // namespace tensorscope
