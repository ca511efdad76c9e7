// Memory for the frozen copy, which must not call malloc: a thread that no longer exists may hold
// its lock. Nothing is ever freed, since the copy soon ends.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "messages.hpp"

namespace tensorscope {
namespace scan {

static Reply* reply;
static uint64_t room;

[[noreturn]] inline void end_with(Status status) {
    reply->status = status;
    _exit(0);
}

inline void spend(size_t nbytes) {
    reply->table_bytes += nbytes;
    if (reply->table_bytes > room) end_with(kNoRoom);
}

// Zeros, which cost nothing until they are written. Whoever writes them calls `spend`.
template <typename T>
T* reserve(size_t count) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void* data = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, flags, -1, 0);
    if (data == MAP_FAILED) end_with(kNoRoom);
    return static_cast<T*>(data);
}

template <typename T>
class List {
  public:
    size_t size = 0;

    T& operator[](size_t index) { return data_[index]; }
    T* begin() { return data_; }
    T* end() { return data_ + size; }

    void push(const T& item) {
        if (size == capacity_) grow();
        data_[size++] = item;
    }

  private:
    void grow() {
        const size_t more = std::max<size_t>(capacity_ / 4, 4096);
        spend(more * sizeof(T));
        const size_t nbytes = (capacity_ + more) * sizeof(T);
        void* moved =
            data_ ? mremap(data_, capacity_ * sizeof(T), nbytes, MREMAP_MAYMOVE) : reserve<T>(more);
        if (moved == MAP_FAILED) end_with(kNoRoom);
        if (nbytes >= 4 << 20) madvise(moved, nbytes, MADV_HUGEPAGE);
        data_ = static_cast<T*>(moved);
        capacity_ += more;
    }

    T* data_ = nullptr;
    size_t capacity_ = 0;
};

// From keys other than zero to numbers, which are zero until they are set.
class Table {
  public:
    Table() { grow(); }

    uint32_t get(uint64_t key) const { return find(key).value; }

    uint32_t& operator[](uint64_t key) {
        if (2 * count_ >= size_t{1} << bits_) grow();
        Entry& entry = find(key);
        count_ += !entry.key;
        entry.key = key;
        return entry.value;
    }

  private:
    struct Entry {
        uint64_t key;
        uint32_t value;
    };

    Entry& find(uint64_t key) const {
        size_t index = key * UINT64_C(0x9E3779B97F4A7C15) >> (64 - bits_);
        while (entries_[index].key && entries_[index].key != key) {
            index = (index + 1) & ((size_t{1} << bits_) - 1);
        }
        return entries_[index];
    }

    void grow() {
        Entry* old = entries_;
        const size_t capacity = size_t{1} << bits_++;
        spend(capacity * sizeof(Entry));
        entries_ = reserve<Entry>(2 * capacity);
        if (!old) return;
        for (size_t index = 0; index < capacity; ++index) {
            if (old[index].key) find(old[index].key) = old[index];
        }
        munmap(old, capacity * sizeof(Entry));
    }

    Entry* entries_ = nullptr;
    int bits_ = 10;
    size_t count_ = 0;
};

inline uintptr_t word_at(uintptr_t address, ptrdiff_t index = 0) {
    return reinterpret_cast<const uintptr_t*>(address)[index];
}

}  // namespace scan
}  // namespace tensorscope
