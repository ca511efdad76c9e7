// The live blocks, and the way from any address to the block that it lies in.
#pragma once

#include "address_space.hpp"

namespace tensorscope {
namespace scan {

enum Trait : uint8_t {
    kChunk = 1,     // from malloc; its last word is the first of the next chunk's header
    kFree = 2,      // in one of malloc's caches
    kBuffer = 4,    // an adapter has accounted for it
    kPythons = 8,   // a Python object, or one's table
    kNumbers = 16,  // a sample of it had no pointer
    kRead = 32,
    kTie = 64,     // its rival's path is as good as its owner's
    kSized = 128,  // it begins with its own size, so its users point past that
};

struct Block {
    uintptr_t start;
    uint32_t granules;
    uint32_t cost;  // of the cheapest path so far
    uint32_t owner, rival;
    uint16_t name;  // of the nearest C++ object on that path
    uint8_t traits;
    Family family;       // of the library that its first word points into
    Family path_family;  // the last on that path

    bool is_live_chunk() const { return (traits & (kChunk | kFree)) == kChunk; }
    Range range() const { return {start, start + granules * kGranule}; }
};

class Blocks {
  public:
    explicit Blocks(AddressSpace& space) : space_(space) { add_unindexed({}, kFree); }

    Block& operator[](uint32_t number) { return blocks_[number]; }
    uint32_t size() const { return blocks_.size; }
    Block* begin() { return blocks_.begin() + 1; }
    Block* end() { return blocks_.end(); }

    // Blocks that share a page must be added one after another, in order of address.
    void add(Range range, uint8_t traits) {
        const uint32_t number = add_unindexed(range, traits);
        Starts& starts = space_.starts_at(range.start);
        if (!starts.first) starts.first = number;
        mark_start(range.start);
        for (uintptr_t page = (range.start & -kPage) + kPage; page < range.end; page += kPage) {
            if (space_.is_resident(page)) space_.starts_at(page).first = number + 1;
        }
    }

    uint32_t add_unindexed(Range range, uint8_t traits) {
        const uintptr_t granules = std::min<uintptr_t>((range.end - range.start) / kGranule, ~0u);
        const uintptr_t first = space_.is_resident(range.start) ? word_at(range.start) : 0;
        const Family family = space_.family_at(first);
        if (granules > 2 && first + 32 - granules * kGranule <= 40) traits |= kSized;
        blocks_.push({range.start, uint32_t(granules), UINT32_MAX, kNoOwner, kNoOwner, 0, traits,
                      family, 0});
        return blocks_.size - 1;
    }

    void mark_start(uintptr_t address) {
        space_.starts_at(address).bits[granule_of(address) / 64] |= bit_of(address);
    }

    // The last block that starts at or before an address. It may end before it.
    uint32_t last_before(uintptr_t address) {
        const Starts& starts = space_.starts_at(address);
        const size_t word = granule_of(address) / 64;
        uint32_t count = __builtin_popcountll(starts.bits[word] & (2 * bit_of(address) - 1));
        for (size_t index = 0; index < word; ++index) {
            count += __builtin_popcountll(starts.bits[index]);
        }
        return starts.first ? starts.first + count - 1 : 0;
    }

    // Null unless the address lies in a block. It may be any number.
    Block* find(uintptr_t address) {
        if (!may_hold_blocks(space_.use_at(address))) return nullptr;
        Block& block = blocks_[last_before(address)];
        return block.range().contains(address) ? &block : nullptr;
    }

  private:
    static size_t granule_of(uintptr_t address) { return address % kPage / kGranule; }
    static uint64_t bit_of(uintptr_t address) { return uint64_t{1} << granule_of(address) % 64; }

    AddressSpace& space_;
    List<Block> blocks_;
};

}  // namespace scan
}  // namespace tensorscope
