// A thread that repeats one job, also while native code holds the GIL.
#pragma once

#include <pthread.h>
#include <signal.h>

#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <new>
#include <thread>

namespace tensorscope {

// A forked child has no such thread, and must not destroy the object.
class Ticker {
  public:
    using Pause = std::chrono::milliseconds;

    // `tick` returns how long to wait for the next. Throws if no thread can be started.
    explicit Ticker(std::function<Pause()> tick) : tick_(std::move(tick)) {
        sigset_t all, before;  // The program's signals are not for this thread.
        sigfillset(&all);
        pthread_sigmask(SIG_SETMASK, &all, &before);
        try {
            thread_ = std::thread([this] { run(); });
        } catch (...) {
            pthread_sigmask(SIG_SETMASK, &before, nullptr);
            throw;
        }
        pthread_sigmask(SIG_SETMASK, &before, nullptr);
    }

    ~Ticker() {
        raise(is_done_);
        thread_.join();
    }

    void wake() { raise(is_due_); }

  private:
    void raise(bool& flag) {
        const std::lock_guard<std::mutex> guard(mutex_);
        flag = true;
        changed_.notify_one();
    }

    Pause tick() noexcept {
        try {
            return tick_();
        } catch (const std::bad_alloc&) {
            return Pause(100);
        }
    }

    void run() {
        // A thread's first exception allocates, and aborts the process if it cannot.
        [[maybe_unused]] const volatile int allocates_now = std::uncaught_exceptions();
        while (true) {
            const Pause pause = tick();
            std::unique_lock<std::mutex> lock(mutex_);
            changed_.wait_for(lock, pause, [this] { return is_due_ || is_done_; });
            if (is_done_) return;
            is_due_ = false;
        }
    }

    const std::function<Pause()> tick_;
    std::mutex mutex_;
    std::condition_variable changed_;
    bool is_due_ = false, is_done_ = false;
    std::thread thread_;
};

}  // namespace tensorscope
