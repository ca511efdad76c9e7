// Stands in for the functions through which an extension drops a reference.
//
// Without the GIL, the release is recorded and left to the main thread. Taking the GIL here would
// deadlock whenever its holder is waiting for this thread.
#pragma once

#include <sys/prctl.h>
#include <sys/syscall.h>

#include "warden.hpp"

namespace tensorscope {
namespace releases {

struct Deferred {
    Py_buffer view;  // only `obj` is set, unless it is an export
    bool is_export;
};

// Both guarded by the warden's lock, and never destroyed.
static auto& deferred = *new std::vector<Deferred>;
static auto& awaiting_site = *new std::vector<Incidents::ReleaseKey>;

// Needs the GIL.
inline void run_deferred() {
    std::vector<Deferred> due;
    {
        const Warden::Lock held(warden.lock);
        due.swap(deferred);
        // A native thread has no line. The nearest thing is the one that its waiter has reached.
        auto& releases = warden.incidents.releases;
        for (const auto& key : std::exchange(awaiting_site, {})) {
            if (releases.count(key)) releases[key].site = warden.current_site();
        }
    }
    for (Deferred& each : due) {
        if (each.is_export) {
            PyBuffer_Release(&each.view);
        } else {
            Py_DECREF(each.view.obj);
        }
    }
}

inline void record(const Deferred& what, uintptr_t caller) {
    const char* type_name = Py_TYPE(what.view.obj)->tp_name;
    const Incidents::ReleaseKey key{caller, warden.current_site(), type_name};
    Release* release = warden.incidents.record(warden.incidents.releases, key);
    if (!release || release->count++ > 0) return;

    char thread_name[16] = {};
    prctl(PR_GET_NAME, thread_name);
    release->type_name = type_name;
    release->is_export = what.is_export;
    release->nbytes = what.view.len;
    release->site = std::get<1>(key);
    release->stack.capture(caller);
    release->thread_id = syscall(SYS_gettid);
    release->thread_name = thread_name;
    release->is_native_thread = !ts_innermost_call().frame;
    if (release->is_native_thread) awaiting_site.push_back(key);
}

Py_NO_INLINE static void defer(const Deferred& what, uintptr_t caller) noexcept {
    try {
        const Warden::Lock held(warden.lock);
        deferred.push_back(what);
        record(what, caller);
    } catch (const std::bad_alloc&) {
        // The object leaks, which is the only safe thing left to do with it.
    }
    run_soon<run_deferred>();
}

inline void defer_reference(PyObject* object, uintptr_t caller) noexcept {
    Deferred reference{};
    reference.view.obj = object;
    defer(reference, caller);
}

static std::atomic<bool> is_checking;

inline bool is_fine() noexcept {
    return holds_gil() || !is_checking.load(std::memory_order_relaxed);
}

// Where Py_DECREF goes when the count has reached zero.
static void (*next_dealloc)(PyObject*);
static void dealloc(PyObject* object) {
    if (is_fine()) return next_dealloc(object);
    Py_SET_REFCNT(object, 1);
    defer_reference(object, TS_CALLER);
}

// Py_DecRef, and _Py_DecRef, which is Py_DECREF in the limited API. The first also takes null.
static void (*next_decref)(PyObject*);
static void (*next_limited_decref)(PyObject*);

template <void (**next)(PyObject*)>
static void decref_then(PyObject* object) {
    constexpr Py_ssize_t kImmortal = Py_ssize_t{1} << 29;
    if (!object || is_fine() || Py_REFCNT(object) >= kImmortal) return (*next)(object);
    defer_reference(object, TS_CALLER);
}

static const auto decref = decref_then<&next_decref>;
static const auto limited_decref = decref_then<&next_limited_decref>;

static void (*next_buffer_release)(Py_buffer*);
static void buffer_release(Py_buffer* view) {
    if (!view->obj || is_fine()) return next_buffer_release(view);
    defer({*view, true}, TS_CALLER);
    view->obj = nullptr;
}

}  // namespace releases
}  // namespace tensorscope
