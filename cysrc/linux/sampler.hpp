// A thread that watches resident memory, also while native code holds the GIL.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <thread>

namespace tensorscope {

class Sampler {
  public:
    // Throws if no thread can be started.
    Sampler() {
        sigset_t all, before;  // The program's signals are not for this thread.
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        try {
            thread_ = std::thread([this] { watch(); });
        } catch (...) {
            pthread_sigmask(SIG_SETMASK, &before, nullptr);
            throw;
        }
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }

    // A forked child has no such thread, and must leave the object alone.
    bool is_ours() const { return getpid() == pid_; }

    ~Sampler() {
        change([this] { is_done_ = true; });
        thread_.join();
    }

    void set_paused(bool is_paused) {
        change([&] { is_paused_ = is_paused; });
    }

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

    void reset() {
        change([this] { peak_ = 0; });
    }

  private:
    static constexpr std::chrono::milliseconds kInterval{10};

    template <typename Change>
    void change(Change apply) {
        const std::lock_guard<std::mutex> guard(mutex_);
        apply();
        changed_.notify_one();
    }

    void watch() {
        std::unique_lock<std::mutex> lock(mutex_);
        while (!is_done_) {
            if (is_paused_) {
                changed_.wait_for(lock, std::chrono::hours(1));
            } else {
                peak_ = std::max(peak_, resident_bytes());
                changed_.wait_for(lock, kInterval);
            }
        }
    }

    const pid_t pid_ = getpid();
    std::mutex mutex_;
    std::condition_variable changed_;
    bool is_paused_ = false, is_done_ = false;
    uint64_t peak_ = 0;
    std::thread thread_;
};

}  // namespace tensorscope
