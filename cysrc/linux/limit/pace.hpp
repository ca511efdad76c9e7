// Keeps a slow measurement to a hundredth of the time, but repeats it at least once a second.
#pragma once

#include <algorithm>
#include <chrono>

namespace tensorscope {

using Clock = std::chrono::steady_clock;

class Pace {
  public:
    // `work` returns whether it should be repeated sooner than usual.
    template <typename Work>
    void when_due(Work work) {
        const auto start = Clock::now();
        if (start < next_) return;
        const int rest_per_work = work() ? 10 : 100;
        const auto end = Clock::now();
        next_ = end + std::min<Clock::duration>(rest_per_work * (end - start), kLongest);
    }

  private:
    static constexpr std::chrono::seconds kLongest{1};
    Clock::time_point next_;
};

}  // namespace tensorscope
