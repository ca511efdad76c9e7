// Leaves the stack of a crash in memory that the parent process shares.
#pragma once

#include <signal.h>
#include <unistd.h>

#include "native_stack.hpp"
#include "registers.hpp"

namespace tensorscope {
namespace last_words {

struct Words {
    NativeStack stack;
    uintptr_t refused_address;  // that is mapped, but not for the access that was tried
};

static Words* shared;
static pid_t speaker;  // The audited code's own children inherit the handler.

static void on_crash(int number, siginfo_t* info, void* context) {
    // A call through a null pointer leaves nothing to unwind from.
    const uintptr_t instruction = registers::instruction(*static_cast<ucontext_t*>(context));
    if (instruction && getpid() == speaker) {
        const bool is_refused = number == SIGSEGV && info->si_code == SEGV_ACCERR;
        shared->refused_address = is_refused ? reinterpret_cast<uintptr_t>(info->si_addr) : 0;
        shared->stack.capture(instruction);
    }
    raise(number);
}

inline void leave_in(Words* memory) {
    shared = memory;
    speaker = getpid();
    static char spare_stack[1 << 16];  // for when the real one has overflowed
    const stack_t spare{spare_stack, 0, sizeof spare_stack};
    sigaltstack(&spare, nullptr);
    struct sigaction action = {};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESETHAND | SA_NODEFER;
    for (int number : {SIGSEGV, SIGBUS, SIGABRT, SIGILL, SIGFPE}) {
        sigaction(number, &action, nullptr);
    }
}

}  // namespace last_words
}  // namespace tensorscope
