// The libraries whose allocators have hooks, for the tracker and the guard alike.
#pragma once

namespace tensorscope {

enum Library { kNumPy, kTorch, kTensorscope, kLibraryCount };

// As Python imports them.
inline constexpr const char* kPackages[kLibraryCount] = {"numpy", "torch", "tensorscope"};

}  // namespace tensorscope
