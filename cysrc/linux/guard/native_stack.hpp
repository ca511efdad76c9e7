// The return addresses on a thread's C stack. Python names them later.
#pragma once

#include <unwind.h>

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tensorscope {

struct NativeStack {
    static constexpr int kDeepest = 48;

    int depth = 0;
    uintptr_t frames[kDeepest];

    // From the frame that is at `innermost`, if given, which leaves out hooks and signal handlers.
    void capture(uintptr_t innermost = 0) noexcept {
        depth = 0;
        _Unwind_Backtrace(add_frame, this);
        if (!innermost) return;
        uintptr_t* const first = std::find(frames, frames + depth, innermost);
        depth = static_cast<int>(std::copy(first, frames + depth, frames) - frames);
        if (depth == 0) frames[depth++] = innermost;
    }

    std::vector<uintptr_t> addresses() const { return {frames, frames + depth}; }

  private:
    static _Unwind_Reason_Code add_frame(_Unwind_Context* context, void* self) {
        NativeStack& stack = *static_cast<NativeStack*>(self);
        stack.frames[stack.depth++] = _Unwind_GetIP(context);
        return stack.depth < kDeepest ? _URC_NO_REASON : _URC_END_OF_STACK;
    }
};

}  // namespace tensorscope

#define TS_CALLER reinterpret_cast<uintptr_t>(__builtin_return_address(0))
