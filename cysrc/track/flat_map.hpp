// A hash table from non-zero integers to small values: linear probing, no tombstones.
#pragma once

#include <Python.h>

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace tensorscope {

// The top bits of a Fibonacci hash, which spreads aligned addresses well.
inline size_t hash_bits(uint64_t key, int bits) {
    return static_cast<size_t>((key * 0x9E3779B97F4A7C15u) >> (64 - bits));
}

template <typename Value>
class FlatMap {
  public:
    size_t size() const { return size_; }

    Value* find(uint64_t key) noexcept {
        Entry& entry = entries_[position_of(key)];
        return entry.key ? &entry.value : nullptr;
    }

    // The only call that resizes, in either direction, so that taking can never fail.
    Value& operator[](uint64_t key) {
        size_t position = position_of(key);
        if (!entries_[position].key) {
            if (size_ > mask_ / 2 || (size_ < mask_ / 16 && bits_ > kFewestBits)) {
                rehash();
                position = position_of(key);
            }
            entries_[position] = {key, Value{}};
            ++size_;
        }
        return entries_[position].value;
    }

    // Removes the entry, and returns its value; or a zeroed value if there is none.
    Value take(uint64_t key) noexcept {
        size_t hole = position_of(key);
        if (!entries_[hole].key) return {};
        const Value value = entries_[hole].value;
        // Pull back each later entry of the run that the hole would cut off from its home.
        for (size_t i = (hole + 1) & mask_; entries_[i].key; i = (i + 1) & mask_) {
            const size_t home = hash_bits(entries_[i].key, bits_);
            if (((i - home) & mask_) >= ((i - hole) & mask_)) {
                entries_[hole] = entries_[i];
                hole = i;
            }
        }
        entries_[hole].key = 0;
        --size_;
        return value;
    }

    template <typename Visit>
    void for_each(Visit visit) const {
        for (const Entry& entry : entries_) {
            if (entry.key) visit(entry.key, entry.value);
        }
    }

  private:
    struct Entry {
        uint64_t key;
        Value value;
    };
    static constexpr int kFewestBits = 6;

    size_t position_of(uint64_t key) const noexcept {
        size_t i = hash_bits(key, bits_);
        while (entries_[i].key && entries_[i].key != key) i = (i + 1) & mask_;
        return i;
    }

    Py_NO_INLINE void rehash() {
        int bits = kFewestBits;
        while ((size_t{1} << bits) < 3 * size_) ++bits;
        const auto old = std::exchange(entries_, std::vector<Entry>(size_t{1} << bits));
        bits_ = bits;
        mask_ = entries_.size() - 1;
        for (const Entry& entry : old) {
            if (entry.key) entries_[position_of(entry.key)] = entry;
        }
    }

    int bits_ = kFewestBits;
    size_t mask_ = (size_t{1} << kFewestBits) - 1;
    size_t size_ = 0;
    std::vector<Entry> entries_ = std::vector<Entry>(mask_ + 1);
};

}  // namespace tensorscope
