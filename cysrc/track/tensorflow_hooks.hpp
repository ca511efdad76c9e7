// The functions that stand in the vtable of TensorFlow's CPU allocator.
//
// It has several overloads of each operation. Some pass the call on to another, and some do the
// work themselves, which differs by version and processor. So all are hooked, and a block that an
// inner call has recorded is left alone. Without oneDNN, malloc's hook may see the block first.
#pragma once

#include <vector>

#include "hooks.hpp"

namespace tensorscope {
namespace hooks {

struct Method {
    const char* name;
    void* hook;
    void* next;  // the address of the pointer through which the hook passes its call on
};

template <int kOverload, typename... Rest>
struct TensorFlowAllocation {
    static inline void* (*next)(void*, size_t, size_t, Rest...);

    static void* hook(void* self, size_t alignment, size_t nbytes, Rest... rest) {
        void* data = next(self, alignment, nbytes, rest...);
        LiveBlocks& live = LiveBlocks::instance;
        const bool is_new = live.wants(nbytes) && !live.holds_for(data, kTensorFlow);
        return is_new ? allocated(data, nbytes, kTensorFlow) : data;
    }
};

template <int kOverload, typename... Rest>
struct TensorFlowRelease {
    static inline void (*next)(void*, void*, Rest...);

    static void hook(void* self, void* data, Rest... rest) {
        freeing(data);
        next(self, data, rest...);
    }
};

// The C API's TFE_Execute, through which Python runs each op and each traced function.
struct TensorFlowExecution {
    static inline void (*next)(void*, void*, int*, void*);

    static void hook(void* operation, void* results, int* count, void* status) {
        struct Waiting {
            Waiting() { LiveBlocks::instance.begin_waiting(); }
            ~Waiting() { LiveBlocks::instance.end_waiting(); }
        } waiting;
        next(operation, results, count, status);
    }
};

template <typename Overload>
Method method(const char* name) {
    return {name, reinterpret_cast<void*>(&Overload::hook), &Overload::next};
}

// In the order in which to insert them.
inline std::vector<Method> tensorflow_methods() {
    return {
        method<TensorFlowRelease<0>>("free"),
        method<TensorFlowRelease<1, size_t, size_t>>("sized free"),
        method<TensorFlowRelease<2, size_t, size_t>>("delete"),
        method<TensorFlowAllocation<0>>("alloc"),
        method<TensorFlowAllocation<1, const void*>>("alloc with attributes"),
        method<TensorFlowAllocation<2>>("new"),
        method<TensorFlowAllocation<3, const void*>>("new with attributes"),
        method<TensorFlowExecution>("execute"),
    };
}

}  // namespace hooks
}  // namespace tensorscope
