// A copy of the process in which nothing runs but the scan.
//
// It is made by the bare system call. fork() would run libraries' handlers, and OpenBLAS's waits
// for its threads for ever. With no exit signal, the copy is also unseen by the program's own
// handlers and by its calls of wait().
#pragma once

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>

#include "tally.hpp"

namespace tensorscope {
namespace scan {

inline void isolate(pid_t parent) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(0);

    // A wrong guess about memory ends the copy quietly, and not in the program's handlers.
    struct sigaction action = {};
    action.sa_handler = [](int) { end_with(kCrashed); };
    sigset_t faults;
    sigemptyset(&faults);
    for (int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE}) {
        sigaction(number, &action, nullptr);
        sigaddset(&faults, number);
    }
    sigprocmask(SIG_UNBLOCK, &faults, nullptr);

    // Or a pipe that the program closes meanwhile would stay open. Headers may lack the number.
    constexpr long kCloseRange = 436;
    syscall(kCloseRange, 3, ~0u, 0);
    // If memory runs out, the system should end the copy and not the program.
    const int score = open("/proc/self/oom_score_adj", O_WRONLY);
    if (score >= 0 && write(score, "1000", 4) >= 0) close(score);
}

[[noreturn]] __attribute__((noinline)) inline void run(const Request& request, uintptr_t stack) {
    room = request.room;
    Survey survey(request);
    Attribution attribution(survey);
    attribution.find_owners();
    attribution.find_survivors(stack);
    Tally(survey, attribution.names).write();
    end_with(kDone);
}

// Returns the copy's process id, or -1. `answer` must lie in shared memory.
inline pid_t start_copy(const Request& request, Reply* answer) {
    const pid_t parent = getpid();
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const pid_t pid = syscall(SYS_clone, 0, 0, 0, 0, 0);
    if (pid == 0) {
        reply = answer;
        isolate(parent);
        run(request, reinterpret_cast<uintptr_t>(__builtin_frame_address(0)));
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return pid;
}

inline bool has_ended(pid_t pid) { return waitpid(pid, nullptr, __WALL | WNOHANG) != 0; }

inline void end_copy(pid_t pid) {
    kill(pid, SIGKILL);
    while (waitpid(pid, nullptr, __WALL) < 0 && errno == EINTR) {
    }
}

// What malloc writes into a block to mark it as being in a thread's cache, or 0.
inline uintptr_t learn_cache_key() {
    auto* volatile block = static_cast<volatile uintptr_t*>(std::calloc(1, 1000));
    void* volatile spare = std::malloc(1000);  // so that the cache has room
    if (block) std::free(const_cast<uintptr_t*>(block));
    const uintptr_t key = block ? block[1] : 0;
    std::free(spare);
    return key;
}

}  // namespace scan
}  // namespace tensorscope
