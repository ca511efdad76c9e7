// What a signal handler can learn from, and ask of, the thread that it interrupted.
#pragma once

#include <signal.h>
#include <ucontext.h>

#include <cstdint>

namespace tensorscope {
namespace registers {

#if defined(__x86_64__)

constexpr bool kCanStep = true;

inline uintptr_t instruction(const ucontext_t& context) {
    return context.uc_mcontext.gregs[REG_RIP];
}

inline bool faulted_on_write(const ucontext_t& context) {
    constexpr greg_t kWriteBit = 0x2;
    return context.uc_mcontext.gregs[REG_ERR] & kWriteBit;
}

// While set, the thread gets a SIGTRAP after each instruction.
inline void set_stepping(ucontext_t& context, bool stepping) {
    constexpr greg_t kTrapFlag = 0x100;
    greg_t& flags = context.uc_mcontext.gregs[REG_EFL];
    flags = stepping ? flags | kTrapFlag : flags & ~kTrapFlag;
}

#elif defined(__aarch64__)

constexpr bool kCanStep = false;

inline uintptr_t instruction(const ucontext_t& context) { return context.uc_mcontext.pc; }

// The kernel appends a list of records to the context. One holds the exception syndrome.
inline bool faulted_on_write(const ucontext_t& context) {
    struct Record {
        uint32_t magic, size;
        uint64_t syndrome;
    };
    constexpr uint32_t kSyndromeMagic = 0x45535201;
    constexpr uint64_t kWriteBit = 0x40;
    for (auto* at = reinterpret_cast<const char*>(context.uc_mcontext.__reserved);;) {
        const Record& record = *reinterpret_cast<const Record*>(at);
        if (record.size == 0) return false;
        if (record.magic == kSyndromeMagic) return record.syndrome & kWriteBit;
        at += record.size;
    }
}

inline void set_stepping(ucontext_t&, bool) {}

#else

constexpr bool kCanStep = false;
inline uintptr_t instruction(const ucontext_t&) { return 0; }
inline bool faulted_on_write(const ucontext_t&) { return false; }
inline void set_stepping(ucontext_t&, bool) {}

#endif

}  // namespace registers
}  // namespace tensorscope
