// The functions that ask the fuse before they allocate. Zeroed memory is not resident until it is
// written, so calloc has no hook.
#pragma once

#include <dlfcn.h>

#include "fuse.hpp"

namespace tensorscope {
namespace fused {

static void* (*next_numpy_malloc)(void*, size_t);
static void* numpy_malloc(void* context, size_t nbytes) {
    const auto request = nbytes < kMB ? Fuse::kSmall : Fuse::kLargeArray;
    return Fuse::refuses(nbytes, request) ? nullptr : next_numpy_malloc(context, nbytes);
}

// torch reports failure by its own C++ exception, which an impossible request provokes.
constexpr size_t kImpossible = size_t{1} << 62;

static void* (*next_torch_alloc)(size_t);
static void* torch_alloc(size_t nbytes) {
    const auto request = nbytes < kMB ? Fuse::kSmall : Fuse::kLargeArray;
    return next_torch_alloc(Fuse::refuses(nbytes, request) ? kImpossible : nbytes);
}

// Python takes small objects from arenas, and large ones from its raw allocator. The hooks keep
// the old context, so a thread that reads the table while it changes is safe.
static PyMemAllocatorEx next_raw;
static PyObjectArenaAllocator next_arena;
static thread_local bool is_probing_raw;
constexpr size_t kProbeBytes = 1;

static bool is_raw_plain_malloc;

inline bool refuses_object(size_t nbytes) {
    return Fuse::refuses(nbytes, nbytes < kMB ? Fuse::kSmall : Fuse::kLargeObject);
}

static void* raw_malloc(void* context, size_t nbytes) {
    if (nbytes == kProbeBytes) is_probing_raw = false;
    return refuses_object(nbytes) ? nullptr : next_raw.malloc(context, nbytes);
}

static void* raw_realloc(void* context, void* old, size_t nbytes) {
    if (!old) return raw_malloc(context, nbytes);
    // Where the old size cannot be asked for, a list grows by an eighth.
    const size_t had = is_raw_plain_malloc ? malloc_usable_size(old) : 0;
    const bool is_refused = had ? nbytes > had && refuses_object(nbytes - had)
                                : Fuse::refuses_after(nbytes / 8);
    return is_refused ? nullptr : next_raw.realloc(context, old, nbytes);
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

// The interpreter's other allocators, for debugging and tracemalloc, have a context.
inline bool is_plain_malloc(const PyMemAllocatorEx& allocator) {
    Dl_info its, interpreters;
    return !allocator.ctx && dladdr(reinterpret_cast<void*>(allocator.realloc), &its) &&
           dladdr(reinterpret_cast<void*>(PyMem_RawRealloc), &interpreters) &&
           its.dli_fbase == interpreters.dli_fbase;
}

inline void hook_python() {
    if (!is_raw_hooked()) {
        PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &next_raw);
        is_raw_plain_malloc = is_plain_malloc(next_raw);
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
