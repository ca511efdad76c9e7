// Tells Python's objects from other blocks, and reads the pools that its small ones come from.
//
// Extensions keep structs of their own in those pools too. Few do, so such a struct becomes a block
// only when something points to it.
#pragma once

#include <bitset>

#include "blocks.hpp"

namespace tensorscope {
namespace scan {

class PythonMemory {
  public:
    PythonMemory(const Request& request, AddressSpace& space, Blocks& blocks)
        : space_(space), blocks_(blocks) {
        for (uintptr_t cls : request.classes) classes_[cls] = 1;
    }

    void list_pools() {
        for (const Range& range : space_.anonymous) {
            for (uintptr_t at = (range.start + kPoolSize - 1) & -kPoolSize;
                 at + kPoolSize <= range.end; at += kPoolSize) {
                if (space_.use_at(at) != kUnclaimed || !pool_at(at).is_valid()) continue;
                space_.set_use({at, at + kPoolSize}, kPool);
                if (pool_at(at).count) pools_.push(at);
            }
        }
    }

    // The class of the object in a block, or 0. The collector's links and a dict may come first.
    uintptr_t class_in(Range block) const {
        for (uintptr_t at = block.start; at < std::min(block.end, block.start + 48); at += 16) {
            if (const uintptr_t cls = class_at(at)) return cls;
        }
        return 0;
    }

    // The number of the block at an address in a pool, or 0 if that is an object or free.
    uint32_t struct_at(uintptr_t address) {
        const uintptr_t start = address & -kPoolSize;
        const Pool& pool = pool_at(start);
        if (address % kGranule || address < start + sizeof(Pool) || class_at(address)) return 0;
        const uintptr_t index = (address - start - sizeof(Pool)) / pool.size();
        const Range block = range_of(start, index);
        if (block.end > start + pool.unused || !pool.count) return 0;
        uint32_t& number = structs_[block.start];
        if (!number) {
            const bool is_struct = !class_in(block) && !free_in(start)[index];
            number = is_struct ? blocks_.add_unindexed(block, 0) : UINT32_MAX;
        }
        return number == UINT32_MAX ? 0 : number;
    }

    template <typename Visit>
    void for_live_blocks(Visit visit) {
        for (uintptr_t pool : pools_) {
            const Flags is_free = free_in(pool);
            for (size_t index = 0; range_of(pool, index).end <= pool + pool_at(pool).unused;
                 ++index) {
                if (!is_free[index]) visit(range_of(pool, index));
            }
        }
    }

  private:
    static constexpr uintptr_t kPoolSize = 16 << 10;
    using Flags = std::bitset<kPoolSize / kGranule>;

    struct Pool {
        alignas(8) uint32_t count;
        uintptr_t first_free, next, previous;
        uint32_t arena, size_class;
        uint32_t unused, last;  // offsets: of what was never handed out, and of the last block

        uintptr_t size() const { return (size_class + 1) * kGranule; }
        bool is_valid() const {
            return size_class < 32 && last == kPoolSize - size() && unused <= kPoolSize;
        }
    };

    static const Pool& pool_at(uintptr_t start) { return *reinterpret_cast<const Pool*>(start); }

    static Range range_of(uintptr_t pool, size_t index) {
        const uintptr_t size = pool_at(pool).size(), start = pool + sizeof(Pool) + index * size;
        return {start, start + size};
    }

    static Flags free_in(uintptr_t pool) {
        Flags flags;
        const Range blocks = {pool + sizeof(Pool), pool + kPoolSize};
        for (uintptr_t at = pool_at(pool).first_free; blocks.contains(at); at = word_at(at)) {
            const size_t index = (at - blocks.start) / pool_at(pool).size();
            if (flags[index]) break;
            flags[index] = true;
        }
        return flags;
    }

    uintptr_t class_at(uintptr_t object) const {
        const uintptr_t count = word_at(object), cls = word_at(object, 1);
        const bool may_be_object = count && count <= UINT32_MAX && space_.use_at(cls);
        return may_be_object && classes_.get(cls) ? cls : 0;
    }

    AddressSpace& space_;
    Blocks& blocks_;
    Table classes_, structs_;
    List<uintptr_t> pools_;
};

}  // namespace scan
}  // namespace tensorscope
