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

    struct Whereabouts {
        std::optional<Line> line;  // the user's, or else the innermost; none in tensorscope's code
        bool is_ours = false;

        bool is_users() const { return line && line->is_users; }
    };

    // From the thread itself, or with the GIL.
    Whereabouts whereabouts(PyThreadState* thread) const {
        const ts_call top = ts_innermost_call_of(thread);
        for (ts_call call = top; call.frame; call = ts_outer_call(call.frame)) {
            const Text file = text_of(call.code->co_filename);
            const bool has_armed = std::count(files.begin(), files.end(), file);
            if ((has_armed || !markers.is_library(call.code)) && ts_has_started(call.frame)) {
                return {line_at({call.code, ts_instruction_offset(call.frame), true, top.code})};
            }
            if (file.compare(0, own_folder.size(), own_folder) == 0) return {{}, true};
        }
        if (!top.frame) return {};
        return {line_at({top.code, ts_instruction_offset(top.frame), false, top.code})};
    }
};

class Fuse {
  public:
    // Less code checks a small request, so that is refused only as a last resort.
    // A large array is refused in a library's thread too, since the kernel itself makes none.
    enum Request { kLargeArray, kLargeObject, kSmall, kArena };

    static inline Fuse* instance;  // never destroyed, since a late call may still reach a hook

    explicit Fuse(Meter& meter) : meter_(meter) {}

    // Measuring is slow, so each measurement allows a number of bytes to pass without one.
    static bool refuses(size_t nbytes, Request request) noexcept {
        const int64_t size = std::min<size_t>(nbytes, kEndless);
        return spends_all(size) && instance->decide(size, request);
    }

    // For a request that must not be refused for its size, and may or may not be growth.
    static bool refuses_after(size_t nbytes) noexcept {
        return spends_all(std::min<size_t>(nbytes, kEndless)) && instance->decide(1, kSmall);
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
        if (!watcher_) return;
        least_used_ = meter_.read().used;
        credit_ = 0;
        watcher_->wake();
    }

    void set_idle(bool is_idle) {
        const std::lock_guard<std::mutex> guard(mutex_);
        is_idle_ = is_idle;
        if (watcher_ && !is_idle) watcher_->wake();
    }

  private:
    static constexpr int64_t kEndless = int64_t{1} << 60;
    static constexpr int64_t kLeastCredit = kMB / 4, kLeastGrowth = 2 * kMB;
    static constexpr int64_t kFastestPerMillisecond = 12 * kMB;  // as huge pages are filled
    static constexpr int64_t kShortestPause = 1, kLongestPause = 100;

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
        if (level.room > 2 * level.margin) {
            interrupted_ = 0;
            run_times_.clear();
        }
        const int64_t growth = level.used - least_used_;
        const int64_t allowance = std::max(kLeastGrowth, (level.room + growth) / 3);
        const int64_t headroom = std::max(level.room - level.margin, allowance - growth);
        credit_ = std::max(headroom / 2, kLeastCredit);
        return {level, headroom};
    }

    // Nobody is stopped for memory that is only free in malloc, or that of a child that has gone.
    Look look_closely() {
#ifdef __GLIBC__
        malloc_trim(0);
#endif
        meter_.measure_children();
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
            const auto place = code_.whereabouts(thread);
            if (!(place.is_users() || (place.line && request == kLargeArray))) return false;
            if ((request == kSmall || request == kArena) && size - now.headroom < now.level.room) {
                suspect_ = thread->thread_id;
                watcher_->wake();
                return false;
            }
            if (now = look_closely(); size <= now.headroom) return false;
            if (request == kArena) {
                credit_ = 0;  // Python will ask malloc next, and be stopped there.
            } else {
                stop(thread, {*place.line, now.level, size});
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
        const Look now = look();
        const bool has_grown = now.level.used > std::exchange(last_used_, now.level.used);
        const bool is_over = now.headroom < 0 || suspect_, is_idle = is_idle_;
        lock.unlock();
        const bool is_helpless = is_over && !interrupt_with_gil();
        if ((is_idle || is_helpless) && !has_grown) return Ticker::Pause(kLongestPause);
        const int64_t unwatched = has_grown ? now.headroom / 2 : now.headroom + now.level.margin / 4;
        return Ticker::Pause(
            std::clamp(unwatched / kFastestPerMillisecond, kShortestPause, kLongestPause));
    }

    // False if there is no thread to stop. If growth goes on, the next time has another.
    bool interrupt_with_gil() {
        const HeldGil gil;
        const std::lock_guard<std::mutex> guard(mutex_);
        for (PyThreadState* thread : candidates()) {
            const auto place = code_.whereabouts(thread);
            if (!watcher_ || place.is_ours) break;  // the growth may be a command's
            if (place.is_users() && !Stops::instance->is_interrupting(thread->thread_id)) {
                interrupt(thread, *place.line);
                return true;
            }
        }
        return false;
    }

    // The likeliest cause of growth first. Any other thread must have run since the last call.
    std::vector<PyThreadState*> candidates() {
        std::vector<ThreadId> likely = code_.threads;
        likely.insert(likely.begin(), std::exchange(suspect_, 0));
        const auto rank = [&](PyThreadState* thread) {
            return std::find(likely.begin(), likely.end(), thread->thread_id);
        };
        std::vector<PyThreadState*> threads;
        PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
        const std::map<ThreadId, int64_t> before = std::exchange(run_times_, {});
        for (; thread; thread = PyThreadState_Next(thread)) {
            const std::string task = "/proc/self/task/" + std::to_string(thread->native_thread_id);
            const int64_t now = run_times_[thread->thread_id] = Figures(task + "/schedstat")[""];
            const auto earlier = before.find(thread->thread_id);
            const bool has_run = earlier != before.end() && now > earlier->second;
            if (has_run || rank(thread) != likely.end()) threads.push_back(thread);
        }
        std::stable_sort(threads.begin(), threads.end(),
                         [&](auto* a, auto* b) { return rank(a) < rank(b); });
        std::stable_partition(threads.begin(), threads.end(),
                              [&](auto* each) { return each->thread_id != interrupted_; });
        return threads;
    }

    void interrupt(PyThreadState* thread, const Line& line) {
        const Look now = look_closely();
        if (now.headroom >= kMB) return;
        stop(thread, {line, now.level, 0});
        interrupted_ = thread->thread_id;
#if PY_MINOR_VERSION >= 13
        PyThreadState_SetAsyncExc(thread->thread_id, PyExc_MemoryError);
#else
        // That call would slow every thread, and hang a traced one, until this one has the GIL.
        Py_XSETREF(thread->async_exc, Py_NewRef(PyExc_MemoryError));
#endif
        if (thread->thread_id == code_.main_thread && code_.wake_signal) {
            pthread_kill(reinterpret_cast<pthread_t>(code_.main_thread), code_.wake_signal);
        }
    }

    static inline std::atomic<int64_t> credit_{kEndless};

    Meter& meter_;
    std::mutex mutex_;  // Nothing that holds it waits for the GIL, or allocates through Python.
    std::unique_ptr<Ticker> watcher_;
    Protected code_;
    int64_t least_used_ = kEndless;  // since growth was last excused
    int64_t last_used_ = 0;
    ThreadId suspect_ = 0;           // which a hook has seen allocating past the margin
    ThreadId interrupted_ = 0;       // in vain, if memory has grown on since
    std::map<ThreadId, int64_t> run_times_;
    bool is_idle_ = false;
};

}  // namespace tensorscope
