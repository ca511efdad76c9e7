// Turns a fault on a guard page into a record, and lets the access through.
//
// The page is opened for one instruction where the processor can step, so that the next access is
// seen too and the extent is known to the element. An instruction that keeps faulting gets its
// pages left open, until the call returns to Python. Every other signal goes where it would have.
#pragma once

#include <signal.h>

#include <cerrno>

#include "registers.hpp"
#include "warden.hpp"

namespace tensorscope {
namespace traps {

constexpr size_t kMostSteps = 2048;

// Our handler for a signal, and the action that the rest of the process believes to be in place.
struct Interception {
    const int number;
    struct sigaction believed;
    std::atomic<bool> is_installed;

    void install(void (*handler)(int, siginfo_t*, void*)) noexcept {
        if (is_installed) return;
        struct sigaction ours = {};
        ours.sa_sigaction = handler;
        ours.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
        is_installed = sigaction(number, &ours, &believed) == 0;
    }

    void remove() noexcept {
        if (is_installed.exchange(false)) sigaction(number, &believed, nullptr);
    }

    void pass_on(siginfo_t* info, void* context) noexcept {
        const struct sigaction action = believed;
        const bool was_sent = info->si_code <= 0;
        if (action.sa_handler == SIG_IGN && was_sent) return;
        if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
            signal(number, SIG_DFL);
            // A faulting instruction raises its signal again when the handler returns.
            if (was_sent || number != SIGSEGV) raise(number);
            return;
        }
        if (action.sa_flags & SA_RESETHAND) believed.sa_handler = SIG_DFL;
        if (action.sa_flags & SA_SIGINFO) return action.sa_sigaction(number, info, context);
        action.sa_handler(number);
    }
};

static Interception faults{SIGSEGV}, steps{SIGTRAP};
static thread_local bool is_stepping;
static std::atomic<int> stepping_threads;

inline void seal() {
    const Warden::Lock held(warden.lock);
    warden.arena.seal();
}

// False if the access cannot be let through.
inline bool admit(Slot& slot, uintptr_t address, ucontext_t& context) noexcept {
    const Warden::Lock held(warden.lock);
    const Range touched{address, address + 1};
    const bool is_inside = slot.buffer.is_live && slot.buffer.range.pages().contains(address);
    // Its owner has changed the protection of a live buffer: not our fault.
    if (is_inside) return false;
    if (!warden.arena.is_guarding()) return touched.pages().allow();

    const bool is_write = registers::faulted_on_write(context);
    const Access* access = warden.record(slot, touched, is_write, registers::instruction(context));
    const bool may_step = registers::kCanStep && !sigismember(&context.uc_sigmask, SIGTRAP);
    if (may_step && access && access->count <= kMostSteps) {
        registers::set_stepping(context, true);
        if (!std::exchange(is_stepping, true)) ++stepping_threads;
    } else {
        run_soon<seal>();
    }
    return warden.arena.breach(slot, touched);
}

static void on_fault(int, siginfo_t* info, void* context) {
    const int saved_errno = errno;
    Slot* slot = info->si_code == SEGV_ACCERR ? warden.slot_of(info->si_addr) : nullptr;
    const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
    auto& thread = *static_cast<ucontext_t*>(context);
    // Guard pages are opened for data only, so a jump into one would fault for ever.
    const bool is_jump = address == registers::instruction(thread);
    if (!slot || is_jump || !admit(*slot, address, thread)) faults.pass_on(info, context);
    errno = saved_errno;
}

static void on_step(int, siginfo_t* info, void* context) {
    if (!std::exchange(is_stepping, false)) return steps.pass_on(info, context);
    const int saved_errno = errno;
    registers::set_stepping(*static_cast<ucontext_t*>(context), false);
    seal();
    --stepping_threads;
    errno = saved_errno;
}

inline void install() noexcept {
    faults.install(on_fault);
    if (registers::kCanStep) steps.install(on_step);
}

inline void remove() noexcept {
    // A thread in the middle of a step would die of its trap. After a fork it may not exist.
    for (int waits = 0; stepping_threads > 0 && waits < 1000; ++waits) usleep(1000);
    stepping_threads = 0;
    faults.remove();
    steps.remove();
}

// Keeps our handlers in front when faulthandler, say, is switched on or off inside a block.
static int sigaction_behind_ours(int number, const struct sigaction* action,
                                 struct sigaction* old) {
    for (Interception* interception : {&faults, &steps}) {
        if (number != interception->number || !interception->is_installed) continue;
        const struct sigaction previous = interception->believed;
        if (action) interception->believed = *action;
        if (old) *old = previous;
        return 0;
    }
    return sigaction(number, action, old);
}

}  // namespace traps
}  // namespace tensorscope
