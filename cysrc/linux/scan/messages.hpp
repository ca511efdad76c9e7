// What the process asks of its frozen copy, and what the copy answers.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tensorscope {
namespace scan {

template <typename T>
struct Items {
    const T* data;
    size_t size;

    const T* begin() const { return data; }
    const T* end() const { return data + size; }
};

struct Range {
    uintptr_t start, end;

    bool contains(uintptr_t address) const { return start <= address && address < end; }
};

// The libraries of one package have the same family. Those that all packages use have none.
using Family = uint8_t;
constexpr Family kMostFamilies = 100;

struct Image {
    Range range;
    Family family;
};

// Words of a Python object that may lead to native memory. Without `words`, the value of an int.
struct Root {
    uintptr_t address;
    uint32_t words;
    uint32_t node;
    Family family;  // of its class
    bool is_plain;  // its class is known to keep little, as a lock does
};

struct Request {
    Items<Root> roots;
    Items<Root> containers;  // objects whose tables are large enough to come from malloc
    Items<uintptr_t> classes;
    Items<uintptr_t> stack_pointers;
    Items<Range> buffers;    // which adapters have accounted for
    Items<Range> earlier;  // what was mapped before the capture began, in order of address
    Items<Range> arenas, arena_blocks;  // what libraries divide up, and the parts in use; in order
    Items<Image> libraries;  // in order of address
    Range libc;
    uintptr_t heap_start;   // of the memory that brk gives
    uintptr_t cache_key;    // the second word of a block that is in a thread's cache
    uint64_t malloc_bytes;  // in use, by the allocator's own count
    uint64_t room;          // for the copy's own tables
    bool is_last_try;       // so an arena that is locked is read all the same
};

enum Status { kCrashed, kDone, kBusy, kInconsistent, kNoRoom, kUnreadable };

// An owner below kFirstLibrary is the node of a Python object.
enum Owner : uint32_t {
    kFirstLibrary = 0xFFF00000,
    kLargeLeak = 0xFFFFFFFB,
    kSmallLeak,
    kLeakedObject,
    kNobody,  // something points to it, such as a thread's stack
    kNoOwner
};

// The resident bytes of all the blocks that have the same owner and rival.
struct Share {
    uint32_t owner;
    uint32_t rival;  // an object whose path to them is hardly worse, or kNoOwner
    bool is_tie;     // or no worse at all
    uintptr_t name;  // of a C++ class, mangled; for kLeakedObject, a Python class; or 0
    uint64_t nbytes, count;
    uintptr_t largest;  // the address of one block
    uint64_t largest_bytes;
    uint64_t lead;  // of `name` over the other names, in bytes
};

struct Reply {
    Status status;
    uint64_t blocks;
    uint64_t native_bytes;  // resident, in live blocks that are neither buffers nor Python's
    uint64_t free_bytes;    // resident, in malloc's heaps and in no block
    uint64_t table_bytes;   // that the copy needed for itself
    size_t capacity, count;

    Share* shares() { return reinterpret_cast<Share*>(this + 1); }
};

}  // namespace scan
}  // namespace tensorscope
