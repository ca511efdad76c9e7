// Decides when to stop the user's code, and stops it.
//
// Allocators' hooks ask before they allocate, so a request that is too large is refused. For
// growth that no hook sees, a thread watches the level and interrupts the code as Ctrl-C would.
#pragma once

#include <malloc.h>

#include "linux/ticker.hpp"
#include "stops.hpp"

namespace tensorscope {

// Which code may be stopped: the user's, and whatever that calls but for tensorscope itself.
struct Protected {
    Markers markers;
    Text own_folder;
    std::vector<Text> files;        // that have armed the fuse, and so count as the user's
    std::vector<ThreadId> threads;  // that have armed it
    ThreadId main_thread = 0;
    int wake_signal = 0;  // ends the main thread's wait for a lock or a timer; may be 0

    // From the thread itself, or with the GIL.
    std::optional<Line> line_of(PyThreadState* thread) const {
        for (ts_call call = ts_innermost_call_of(thread); call.frame;
             call = ts_outer_call(call.frame)) {
            const Text file = text_of(call.code->co_filename);
            const bool has_armed = std::count(files.begin(), files.end(), file);
            if ((has_armed || !markers.is_library(call.code)) && ts_has_started(call.frame)) {
                return line_at({call.code, ts_instruction_offset(call.frame), true, call.code});
            }
            if (file.compare(0, own_folder.size(), own_folder) == 0) break;
        }
        return {};
    }
};

class Fuse {
  public:
    // Few programs check a small request of Python's, so that is refused only as a last resort.
    enum Request { kChecked, kUnchecked, kArena };

    static inline Fuse* instance;  // never destroyed, since a late call may still reach a hook

    explicit Fuse(Meter& meter) : meter_(meter) {}

    // Measuring is slow, so each measurement allows a number of bytes to pass without one.
    static bool refuses(size_t nbytes, Request request) noexcept {
        const int64_t size = std::min<size_t>(nbytes, kEndless);
        return spends_all(size) && instance->decide(size, request);
    }

    // For a request that must not be refused for its size, and may or may not be growth.
    static bool refuses_after(size_t nbytes) noexcept {
        return spends_all(std::min<size_t>(nbytes, kEndless)) && instance->decide(1, kUnchecked);
    }

    // Throws if no thread can be started.
    void arm(Protected code) {
        const std::lock_guard<std::mutex> guard(mutex_);
        if (!watcher_) {
            watcher_ = std::make_unique<Ticker>([this] { return watch(); });
            least_used_ = kEndless;
        }
        code_ = std::move(code);
        credit_ = 0;
        watcher_->wake();
    }

    // Call without the GIL, which the watcher may be waiting for.
    void disarm() {
        std::unique_lock<std::mutex> lock(mutex_);
        const std::unique_ptr<Ticker> ending = std::move(watcher_);
        lock.unlock();
    }

    // Code is stopped only for what it adds from now on.
    void excuse_growth() {
        const std::lock_guard<std::mutex> guard(mutex_);
        if (watcher_) least_used_ = meter_.read().used;
        credit_ = 0;
    }

    void set_idle(bool is_idle) {
        const std::lock_guard<std::mutex> guard(mutex_);
        is_idle_ = is_idle;
        if (watcher_ && !is_idle) watcher_->wake();
    }

  private:
    static constexpr int64_t kEndless = int64_t{1} << 60;
    static constexpr int64_t kLeastCredit = kMB / 4, kLeastGrowth = 2 * kMB;
    static constexpr int64_t kFastestPerMillisecond = 4 * kMB;
    static constexpr int64_t kShortestPause = 2, kLongestPause = 100;

    struct Look {
        Level level;
        int64_t headroom;  // what may still be added
    };

    struct HeldGil {
        const PyGILState_STATE state = PyGILState_Ensure();
        ~HeldGil() { PyGILState_Release(state); }
    };

    // A race may lose an update, which the watcher makes good. A locked subtraction would be most
    // of the hook's cost.
    static bool spends_all(int64_t size) {
        const int64_t left = credit_.load(std::memory_order_relaxed) - size;
        credit_.store(left, std::memory_order_relaxed);
        return left < 0;
    }

    // Within the margin, a third of what is left may still be taken. That lets the user free
    // memory after a stop, by code that needs a little of its own.
    Look look() {
        const Level level = meter_.read();
        least_used_ = std::min(least_used_, level.used);
        const int64_t growth = level.used - least_used_;
        const int64_t allowance = std::max(kLeastGrowth, (level.room + growth) / 3);
        const int64_t headroom = std::max(level.room - level.margin, allowance - growth);
        credit_ = std::max(headroom / 2, kLeastCredit);
        return {level, headroom};
    }

    // Nobody is stopped for memory that is only free in malloc.
    Look look_closely() {
#ifdef __GLIBC__
        malloc_trim(0);
#endif
        return look();
    }

    Py_NO_INLINE bool decide(int64_t size, Request request) noexcept {
        const std::lock_guard<std::mutex> guard(mutex_);
        credit_ = watcher_ ? kLeastCredit : kEndless;
        PyThreadState* thread = PyGILState_GetThisThreadState();
        if (!watcher_ || !thread) return false;
        try {
            Look now = look();
            if (size <= now.headroom) {
                credit_ -= size;
                return false;
            }
            const std::optional<Line> line = code_.line_of(thread);
            if (!line) return false;
            if (request != kChecked && size - now.headroom < now.level.room) {
                suspect_ = thread->thread_id;
                watcher_->wake();
                return false;
            }
            if (now = look_closely(); size <= now.headroom) return false;
            if (request == kArena) {
                credit_ = 0;  // Python will ask malloc next, and be stopped there.
            } else {
                stop(thread, {*line, now.level, size});
            }
            return true;
        } catch (const std::bad_alloc&) {
            return false;
        }
    }

    void stop(PyThreadState* thread, const Stop& stop) {
        Stops::instance->add(thread, stop);
        least_used_ = stop.level.used;
    }

    Ticker::Pause watch() {
        meter_.measure_children();
        std::unique_lock<std::mutex> lock(mutex_);
        const int64_t headroom = look().headroom;
        const bool is_over = headroom < 0 || suspect_, is_idle = is_idle_ && !suspect_;
        lock.unlock();
        if (is_idle || (is_over && !interrupt_with_gil())) return Ticker::Pause(kLongestPause);
        return Ticker::Pause(
            std::clamp(headroom / kFastestPerMillisecond, kShortestPause, kLongestPause));
    }

    // False if no thread is running code that may be stopped.
    bool interrupt_with_gil() {
        const HeldGil gil;
        const std::lock_guard<std::mutex> guard(mutex_);
        std::vector<ThreadId> candidates = code_.threads;
        candidates.insert(candidates.begin(), std::exchange(suspect_, 0));
        if (!watcher_) return false;
        for (const ThreadId id : candidates) {
            PyThreadState* thread = find_thread(id);
            if (const auto line = thread ? code_.line_of(thread) : std::nullopt) {
                interrupt(thread, *line);
                return true;
            }
        }
        return false;
    }

    void interrupt(PyThreadState* thread, const Line& line) {
        if (Stops::instance->is_interrupting(thread->thread_id)) return;
        const Look now = look_closely();
        if (now.headroom >= kMB) return;
        stop(thread, {line, now.level, 0});
        PyThreadState_SetAsyncExc(thread->thread_id, PyExc_MemoryError);
        if (thread->thread_id == code_.main_thread && code_.wake_signal) {
            pthread_kill(reinterpret_cast<pthread_t>(code_.main_thread), code_.wake_signal);
        }
    }

    static PyThreadState* find_thread(ThreadId id) {
        PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
        while (thread && thread->thread_id != id) thread = PyThreadState_Next(thread);
        return thread;
    }

    static inline std::atomic<int64_t> credit_{kEndless};

    Meter& meter_;
    std::mutex mutex_;  // Nothing that holds it waits for the GIL, or allocates through Python.
    std::unique_ptr<Ticker> watcher_;
    Protected code_;
    int64_t least_used_ = kEndless;  // since growth was last excused
    ThreadId suspect_ = 0;           // which a hook has seen allocating past the margin
    bool is_idle_ = false;
};

}  // namespace tensorscope
