// The functions that ask the fuse before they allocate. Zeroed memory is not resident until it is
// written, so calloc has no hook.
#pragma once

#include "fuse.hpp"

namespace tensorscope {
namespace fused {

static void* (*next_numpy_malloc)(void*, size_t);
static void* numpy_malloc(void* context, size_t nbytes) {
    const auto request = nbytes < kMB ? Fuse::kUnchecked : Fuse::kChecked;
    return Fuse::refuses(nbytes, request) ? nullptr : next_numpy_malloc(context, nbytes);
}

// torch reports failure by its own C++ exception, which an impossible request provokes.
constexpr size_t kImpossible = size_t{1} << 62;

static void* (*next_torch_alloc)(size_t);
static void* torch_alloc(size_t nbytes) {
    const auto request = nbytes < kMB ? Fuse::kUnchecked : Fuse::kChecked;
    return next_torch_alloc(Fuse::refuses(nbytes, request) ? kImpossible : nbytes);
}

// Python takes small objects from arenas, and large ones from its raw allocator. The hooks keep
// the old context, so a thread that reads the table while it changes is safe.
static PyMemAllocatorEx next_raw;
static PyObjectArenaAllocator next_arena;
static thread_local bool is_probing_raw;
constexpr size_t kProbeBytes = 1;

static void* raw_malloc(void* context, size_t nbytes) {
    if (nbytes == kProbeBytes) is_probing_raw = false;
    const auto request = nbytes < kMB ? Fuse::kUnchecked : Fuse::kChecked;
    return Fuse::refuses(nbytes, request) ? nullptr : next_raw.malloc(context, nbytes);
}

// The old size is unknown. A list grows by an eighth.
static void* raw_realloc(void* context, void* old, size_t nbytes) {
    if (!old) return raw_malloc(context, nbytes);
    return Fuse::refuses_after(nbytes / 8) ? nullptr : next_raw.realloc(context, old, nbytes);
}

static void* arena_alloc(void* context, size_t nbytes) {
    return Fuse::refuses(nbytes, Fuse::kArena) ? nullptr : next_arena.alloc(context, nbytes);
}

// Another tool, such as tracemalloc, may have wrapped the hook or taken it out.
inline bool is_raw_hooked() {
    is_probing_raw = true;
    PyMem_RawFree(PyMem_RawMalloc(kProbeBytes));
    return !is_probing_raw;
}

inline void hook_python() {
    if (!is_raw_hooked()) {
        PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &next_raw);
        PyMemAllocatorEx ours{next_raw.ctx, raw_malloc, next_raw.calloc, raw_realloc, next_raw.free};
        PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &ours);
    }
    if (!next_arena.alloc) {
        PyObject_GetArenaAllocator(&next_arena);
        PyObjectArenaAllocator ours{next_arena.ctx, arena_alloc, next_arena.free};
        PyObject_SetArenaAllocator(&ours);
    }
}

// A hook that another tool has wrapped must stay, and passes everything on.
inline void unhook_python() {
    PyMemAllocatorEx raw;
    PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &raw);
    if (raw.malloc == raw_malloc) PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &next_raw);
    PyObjectArenaAllocator arena;
    PyObject_GetArenaAllocator(&arena);
    if (arena.alloc == arena_alloc) {
        PyObject_SetArenaAllocator(&next_arena);
        next_arena = {};  // Arenas are allocated with the GIL, so no late call can come.
    }
}

}  // namespace fused
}  // namespace tensorscope
