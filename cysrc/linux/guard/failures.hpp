// Makes one chosen allocation fail, and counts the blocks that calls leave behind.
//
// This runs only in an audit's child process, which never takes its hooks out again.
//
// An allocation is known by its key, a hash of its size and of the Python stack that asked for it,
// and by how many with that key came before. Unlike a plain count, that does not shift when a cache
// or a free list answers some other request.
#pragma once

#include <Python.h>
#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <unordered_map>
#include <utility>
#include <vector>

#include "native_stack.hpp"
#include "track/frames.h"

namespace tensorscope {
namespace failures {

struct Request {
    uint64_t key;
    size_t nbytes;
    std::vector<std::pair<uintptr_t, int>> python_stack;  // code object and offset, innermost first
    NativeStack native_stack;
};

// For one call, on one thread.
struct Plan {
    ts_call caller;
    bool surveys;  // record each request, and fail none
    uint64_t key;
    size_t nbytes, to_skip;
    bool has_fired;
};

constexpr size_t kMostRequests = 20000;
constexpr size_t kImpossible = PTRDIFF_MAX / 2;

static thread_local Plan* plan;
static thread_local bool is_in_hook;  // One allocator may call another, and so does this code.
static auto& requests = *new std::vector<Request>;

static std::mutex lock;
static auto& blocks = *new std::unordered_map<void*, size_t>;
static size_t live_bytes;
// The audited libraries, whose own malloc and PyMem_Malloc count as buffers too.
static auto& audited_code = *new std::vector<std::pair<uintptr_t, uintptr_t>>;

class InHook {
  public:
    const bool is_outermost = !std::exchange(is_in_hook, true);
    ~InHook() { is_in_hook = !is_outermost; }
};

template <typename Visit>
void for_each_frame_of_call(Visit visit) {
    ts_call at = ts_innermost_call();
    for (; at.frame && at.frame != plan->caller.frame; at = ts_outer_call(at.frame)) {
        if (ts_has_started(at.frame)) visit(at.code, ts_instruction_offset(at.frame));
    }
}

inline bool should_fail(size_t nbytes, uintptr_t caller) {
    if (!plan || plan->has_fired || (!plan->surveys && nbytes != plan->nbytes)) return false;
    // Lines, since addresses differ between children, and offsets change as code is specialised.
    uint64_t key = nbytes;
    for_each_frame_of_call([&](PyCodeObject* code, int offset) {
        key = key * 1000003 ^ PyCode_Addr2Line(code, offset);
    });
    if (!plan->surveys) return plan->has_fired = key == plan->key && plan->to_skip-- == 0;
    if (requests.size() == kMostRequests) return false;

    Request request{key, nbytes};
    for_each_frame_of_call([&](PyCodeObject* code, int offset) {
        request.python_stack.emplace_back(reinterpret_cast<uintptr_t>(code), offset);
    });
    request.native_stack.capture(caller);
    requests.push_back(std::move(request));
    return false;
}

// False if the block was not being counted.
inline bool forget(void* data) {
    const std::lock_guard<std::mutex> held(lock);
    const auto found = blocks.find(data);
    if (found == blocks.end()) return false;
    live_bytes -= found->second;
    blocks.erase(found);
    return true;
}

inline void remember(void* data, size_t nbytes) {
    const std::lock_guard<std::mutex> held(lock);
    live_bytes += nbytes - std::exchange(blocks[data], nbytes);
}

inline size_t count_live_bytes() {
    const std::lock_guard<std::mutex> held(lock);
    return live_bytes;
}

inline bool is_audited(uintptr_t caller) {
    const auto holds = [&](auto range) { return range.first <= caller && caller < range.second; };
    return std::any_of(audited_code.begin(), audited_code.end(), holds);
}

// `obtain` is told whether to fail. `old` is the block that it resizes, if any.
template <typename Obtain>
void* allocate(void* old, size_t nbytes, uintptr_t caller, bool counts, Obtain obtain) {
    const InHook hook;
    if (!hook.is_outermost) return obtain(false);
    if (should_fail(nbytes, caller)) return obtain(true);
    if (old && forget(old)) counts = true;
    void* data = obtain(false);
    if (data && counts) remember(data, nbytes);
    return data;
}

template <typename Release>
void release(void* data, Release release) {
    const InHook hook;
    if (hook.is_outermost) forget(data);
    release();
}

// NumPy's handler and CPython's domains have the same four functions, each with a context first.
enum Family { kRaw, kMemory, kObjects, kNumPy };

template <Family family>
struct WithContext {
    static PyMemAllocatorEx next;

    static bool counts(uintptr_t caller) {
        return family == kNumPy || (family != kObjects && is_audited(caller));
    }
    static void* malloc(void* context, size_t nbytes) {
        return allocate(nullptr, nbytes, TS_CALLER, counts(TS_CALLER), [&](bool fails) {
            return fails ? nullptr : next.malloc(context, nbytes);
        });
    }
    static void* calloc(void* context, size_t count, size_t size) {
        return allocate(nullptr, count * size, TS_CALLER, counts(TS_CALLER), [&](bool fails) {
            return fails ? nullptr : next.calloc(context, count, size);
        });
    }
    static void* realloc(void* context, void* old, size_t nbytes) {
        return allocate(old, nbytes, TS_CALLER, counts(TS_CALLER), [&](bool fails) {
            return fails ? nullptr : next.realloc(context, old, nbytes);
        });
    }
    static void free(void* context, void* data) {
        release(data, [&] { next.free(context, data); });
    }

    static void hook(PyMemAllocatorDomain domain) {
        PyMem_GetAllocator(domain, &next);
        PyMemAllocatorEx ours{next.ctx, malloc, calloc, realloc, free};
        PyMem_SetAllocator(domain, &ours);
    }
};

template <Family family>
PyMemAllocatorEx WithContext<family>::next;

using NumPy = WithContext<kNumPy>;

static void (*next_numpy_free)(void*, void*, size_t);
static void numpy_free(void* context, void* data, size_t nbytes) {
    release(data, [&] { next_numpy_free(context, data, nbytes); });
}

// torch reports failure by its own C++ exception, which an impossible request provokes.
static void* (*next_torch_alloc)(size_t);
static void* torch_alloc(size_t nbytes) {
    return allocate(nullptr, nbytes, TS_CALLER, true, [&](bool fails) {
        return next_torch_alloc(fails ? kImpossible : nbytes);
    });
}

static void (*next_torch_free)(void*);
static void torch_free(void* data) {
    release(data, [&] { next_torch_free(data); });
}

inline void* tensor_alloc(size_t nbytes, size_t alignment) {
    return allocate(nullptr, nbytes, TS_CALLER, true, [&](bool fails) -> void* {
        void* data;
        if (fails || posix_memalign(&data, alignment, nbytes) != 0) return nullptr;
        return std::memset(data, 0, nbytes);
    });
}

// These too fail by an impossible request, which sets errno.
static void* libc_malloc(size_t nbytes) {
    return allocate(nullptr, nbytes, TS_CALLER, true, [&](bool fails) {
        return std::malloc(fails ? kImpossible : nbytes);
    });
}

static void* libc_calloc(size_t count, size_t size) {
    return allocate(nullptr, count * size, TS_CALLER, true, [&](bool fails) {
        return fails ? std::calloc(kImpossible, 1) : std::calloc(count, size);
    });
}

static void* libc_realloc(void* old, size_t nbytes) {
    return allocate(old, nbytes, TS_CALLER, true, [&](bool fails) {
        return std::realloc(old, fails ? kImpossible : nbytes);
    });
}

static void libc_free(void* data) {
    release(data, [&] { std::free(data); });
}

inline void hook_python() {
    // The audited code may fork, and other handlers may free memory while the lock is held.
    const auto before_fork = [] {
        is_in_hook = true;
        lock.lock();
    };
    const auto after_fork = [] {
        lock.unlock();
        is_in_hook = false;
    };
    pthread_atfork(before_fork, after_fork, after_fork);
    pthread_atfork(nullptr, nullptr, [] { plan = nullptr; });
    WithContext<kRaw>::hook(PYMEM_DOMAIN_RAW);
    WithContext<kMemory>::hook(PYMEM_DOMAIN_MEM);
    WithContext<kObjects>::hook(PYMEM_DOMAIN_OBJ);
}

// Nothing but the call itself may allocate while the plan is in force.
inline PyObject* call_with(Plan* call_plan, PyObject* function, PyObject* args, PyObject* kwargs) {
    call_plan->caller = ts_innermost_call();
    plan = call_plan;
    PyObject* result = PyObject_Call(function, args, PyDict_GET_SIZE(kwargs) ? kwargs : nullptr);
    plan = nullptr;
    // The interpreter would check this for a call from Python. Cython would crash.
    if (!result == !PyErr_Occurred()) {
        Py_CLEAR(result);
        PyErr_SetString(PyExc_SystemError, "the result and the exception state disagree");
    }
    return result;
}

}  // namespace failures
}  // namespace tensorscope
