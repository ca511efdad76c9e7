// Write-protects pages, and turns each fault on one into a record and an open window.
//
// A window stays open until the writer's line ends, so a bulk write takes a few dozen faults.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdint>
#include <mutex>
#include <vector>

#include "linux/guard/registers.hpp"

namespace tensorscope {
namespace pages {

struct Span {
    uintptr_t start, end;

    bool set_writable(bool is_writable) const noexcept {
        const int access = is_writable ? PROT_READ | PROT_WRITE : PROT_READ;
        return mprotect(reinterpret_cast<void*>(start), end - start, access) == 0;
    }
};

// The first of some sorted spans that ends after an address.
inline const Span* first_after(const std::vector<Span>& spans, uintptr_t address) noexcept {
    const auto is_before = [&](const Span& span) { return span.end <= address; };
    const auto found = std::partition_point(spans.begin(), spans.end(), is_before);
    return found == spans.end() ? nullptr : &*found;
}

struct Window {
    Span open, written;  // `written` is what is certain: a faulting byte, or what a call filled
    unsigned long thread;
    uintptr_t instruction;
};

// A signal handler may take this, since no thread writes to a trapped page while it holds it.
struct SpinLock {
    std::atomic_flag flag = ATOMIC_FLAG_INIT;

    void lock() noexcept {
        while (flag.test_and_set(std::memory_order_acquire)) sched_yield();
    }
    void unlock() noexcept { flag.clear(std::memory_order_release); }
};

static SpinLock lock;
using Locked = std::lock_guard<SpinLock>;
static const uintptr_t kPage = sysconf(_SC_PAGESIZE);

struct Trap {
    // Each window splits a mapping, and a process may have about 65,000 of those.
    static constexpr size_t kMostWindows = 4096;

    std::vector<Span> spans;   // the trapped pages
    std::vector<Span> filled;  // those of them that hold nothing but the target
    std::vector<Window> windows, taken;  // both have their room reserved
    std::atomic<bool> has_windows{false};
    bool has_lost_writes = false;
    int filling_calls = 0;  // system calls in progress, which need their pages to stay open
    Trap* next = nullptr;

    void record(const Window& window) noexcept {
        const bool has_room = windows.size() + 1 < kMostWindows;
        if (has_room && window.open.set_writable(true)) {
            windows.push_back(window);
        } else {
            for (const Span& span : spans) span.set_writable(true);
            if (windows.size() == kMostWindows) windows.pop_back();
            windows.push_back(window);
            windows.back().open = {spans.front().start, spans.back().end};
            const auto is_proof = [&](const Window& each) { return is_filled(each.written.start); };
            has_lost_writes |= !filled.empty() &&
                               std::none_of(windows.begin(), windows.end(), is_proof);
        }
        has_windows = true;
    }

    bool is_filled(uintptr_t address) const noexcept {
        const Span* span = first_after(filled, address);
        return span && span->start <= address;
    }

    // A window grows with the run of pages behind it, so it overshoots by a quarter at most.
    Span window_at(uintptr_t address, const Span& span, unsigned long thread) const noexcept {
        const uintptr_t page = address & ~(kPage - 1);
        uintptr_t run_start = page;
        for (size_t i = windows.size(), looked = 0; i-- > 0 && looked < 512; ++looked) {
            const Window& earlier = windows[i];
            if (earlier.thread != thread) continue;
            if (earlier.open.end != run_start) break;
            run_start = earlier.open.start;
        }
        const uintptr_t length = std::max((page - run_start) / 4 & ~(kPage - 1), kPage);
        uintptr_t end = std::min(page + length, span.end);
        // Nothing compares a filled page, so a write to a neighbour must not open one.
        const Span* ahead = first_after(filled, page);
        if (ahead && ahead->start > page) end = std::min(end, ahead->start);
        return {page, end};
    }

    void protect(const Span& range) noexcept {
        for (const Span& span : spans) {
            const Span part{std::max(span.start, range.start), std::min(span.end, range.end)};
            if (part.start < part.end && !part.set_writable(false)) has_lost_writes = true;
        }
    }
};

static Trap* traps;
static std::atomic<bool> is_trapping;
static unsigned long installing_thread;
static std::atomic<bool> have_others_faulted;
static std::atomic<uintptr_t> retried_address;
static struct sigaction displaced;

inline unsigned long this_thread() noexcept { return (unsigned long)pthread_self(); }

inline bool admit(uintptr_t address, uintptr_t instruction) noexcept {
    const Locked held(lock);
    const unsigned long thread = this_thread();
    for (Trap* trap = traps; trap; trap = trap->next) {
        const Span* span = first_after(trap->spans, address);
        if (!span || span->start > address) continue;
        if (thread != installing_thread) have_others_faulted = true;
        const Span open = trap->window_at(address, *span, thread);
        trap->record({open, {address, address + 1}, thread, instruction});
        return true;
    }
    return false;
}

inline void pass_on(siginfo_t* info, void* context) noexcept {
    // The other handler may have been installed over ours, and would pass the signal back.
    constexpr int kPassedOn = 0x7453;
    const struct sigaction action = displaced;
    const bool was_sent = info->si_code <= 0, is_back = info->si_errno == kPassedOn;
    if (action.sa_handler == SIG_IGN && was_sent) return;
    if (is_back || was_sent || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
        signal(SIGSEGV, SIG_DFL);
        if (was_sent) raise(SIGSEGV);  // a faulting instruction raises its signal again itself
        return;
    }
    info->si_errno = kPassedOn;
    if (action.sa_flags & SA_SIGINFO) return action.sa_sigaction(SIGSEGV, info, context);
    action.sa_handler(SIGSEGV);
}

static void on_fault(int, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    const uintptr_t instruction = registers::instruction(*static_cast<ucontext_t*>(context));
    const bool may_be_ours = info->si_code == SEGV_ACCERR && address != instruction;
    // The trap may have been lifted since the fault, so an unknown address gets a second try.
    if (!may_be_ours ||
        (!admit(address, instruction) && retried_address.exchange(address) == address)) {
        retried_address = 0;
        pass_on(info, context);
    }
    errno = saved_errno;
}

inline bool is_in_front() noexcept {
    struct sigaction current;
    return sigaction(SIGSEGV, nullptr, &current) == 0 && current.sa_sigaction == on_fault;
}

// faulthandler, say, may be switched on or off at any line.
inline void stay_in_front() noexcept {
    if (is_in_front()) return;
    struct sigaction ours = {};
    ours.sa_sigaction = on_fault;
    ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
    sigaction(SIGSEGV, &ours, &displaced);
}

static void before_fork() { lock.lock(); }
static void after_fork() { lock.unlock(); }

static void lift_all_in_child() {
    for (Trap* trap = traps; trap; trap = trap->next) {
        for (const Span& span : trap->spans) span.set_writable(true);
        trap->spans.clear();
    }
    lock.unlock();
}

inline bool is_trapped(const Span& range) noexcept {
    const Locked held(lock);
    for (Trap* trap = traps; trap; trap = trap->next) {
        const Span* span = first_after(trap->spans, range.start);
        if (span && span->start < range.end) return true;
    }
    return false;
}

inline void set(Trap& trap) {
    static const int registered = pthread_atfork(before_fork, after_fork, lift_all_in_child);
    (void)registered;
    trap.windows.reserve(Trap::kMostWindows);
    trap.taken.reserve(Trap::kMostWindows);
    stay_in_front();
    const Locked held(lock);
    if (!traps) installing_thread = this_thread();
    trap.next = traps;
    traps = &trap;
    is_trapping = true;
    trap.protect({0, UINTPTR_MAX});
}

inline void lift(Trap& trap) noexcept {
    const Locked held(lock);
    Trap** link = &traps;
    while (*link && *link != &trap) link = &(*link)->next;
    if (!*link) return;
    *link = trap.next;
    for (const Span& span : trap.spans) span.set_writable(true);
    is_trapping = traps != nullptr;
    // A thread that has been writing may have a fault on its way, which only our handler survives.
    if (!traps && !have_others_faulted.exchange(false) && is_in_front()) {
        sigaction(SIGSEGV, &displaced, nullptr);
    }
}

// Closes the windows, and moves them to `taken`. A faulting thread may hold the allocator's lock.
inline void take(Trap& trap) noexcept {
    const Locked held(lock);
    trap.taken.swap(trap.windows);
    const std::vector<Window>& taken = trap.taken;
    Span hull{UINTPTR_MAX, 0};
    for (const Window& window : taken) {
        hull = {std::min(hull.start, window.open.start), std::max(hull.end, window.open.end)};
    }
    trap.windows.clear();
    if (trap.filling_calls && !taken.empty()) {
        trap.windows.push_back({hull, {0, 0}, 0, 0});
    } else if (taken.size() > 16) {
        trap.protect(hull);
    } else {
        for (const Window& window : taken) trap.protect(window.open);
    }
    trap.has_windows = !trap.windows.empty();
}

// The system raises no signal when it cannot write to a page: the call just fails.
class Filling {
  public:
    Filling(void* buffer, size_t nbytes) noexcept : start_(reinterpret_cast<uintptr_t>(buffer)) {
        if (!is_trapping) return;
        const Locked held(lock);
        for_each_part(nbytes, [&](Trap& trap, const Span& open) {
            trap.record({open, {0, 0}, this_thread(), 0});
            ++trap.filling_calls;
            nbytes_ = nbytes;
        });
    }

    void filled(size_t nbytes) noexcept { filled_ = nbytes; }

    ~Filling() {
        if (!nbytes_) return;
        const int saved_errno = errno;
        const Locked held(lock);
        for_each_part(nbytes_, [&](Trap& trap, const Span& open) {
            trap.record({open, {start_, start_ + filled_}, this_thread(), 0});
            trap.filling_calls = std::max(trap.filling_calls - 1, 0);
        });
        errno = saved_errno;
    }

  private:
    template <typename Visit>
    void for_each_part(size_t nbytes, Visit visit) noexcept {
        const uintptr_t low = start_ & ~(kPage - 1);
        const uintptr_t high = (start_ + nbytes + kPage - 1) & ~(kPage - 1);
        for (Trap* trap = traps; trap; trap = trap->next) {
            for (const Span& span : trap->spans) {
                const Span part{std::max(span.start, low), std::min(span.end, high)};
                if (part.start < part.end) visit(*trap, part);
            }
        }
    }

    const uintptr_t start_;
    size_t nbytes_ = 0, filled_ = 0;
};

}  // namespace pages
}  // namespace tensorscope
