// Watches resident memory from a thread of its own.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "ticker.hpp"

namespace tensorscope {

class Sampler {
  public:
    // A forked child must leave the object alone.
    bool is_ours() const { return getpid() == pid_; }

    static uint64_t resident_bytes() {
        char text[128] = {};
        const int file = open("/proc/self/statm", O_RDONLY | O_CLOEXEC);
        if (file < 0) return 0;
        const bool is_read = read(file, text, sizeof text - 1) > 0;
        close(file);
        char* second = text;
        std::strtoull(text, &second, 10);
        return is_read ? std::strtoull(second, nullptr, 10) * getpagesize() : 0;
    }

    uint64_t peak() {
        const std::lock_guard<std::mutex> guard(mutex_);
        return peak_;
    }

    void restart(bool is_paused) {
        const std::lock_guard<std::mutex> guard(mutex_);
        is_paused_ = is_paused;
        peak_ = 0;
        ticker_.wake();
    }

  private:
    Ticker::Pause sample() {
        const std::lock_guard<std::mutex> guard(mutex_);
        if (is_paused_) return std::chrono::hours(1);
        peak_ = std::max(peak_, resident_bytes());
        return Ticker::Pause(10);
    }

    const pid_t pid_ = getpid();
    std::mutex mutex_;
    bool is_paused_ = false;
    uint64_t peak_ = 0;
    Ticker ticker_{[this] { return sample(); }};
};

}  // namespace tensorscope
