// Sums the blocks by owner, into the reply.
#pragma once

#include "attribution.hpp"

namespace tensorscope {
namespace scan {

class Tally {
  public:
    Tally(Survey& survey, ClassNames& names) : survey_(survey), names_(names) {}

    void write() {
        uint64_t live_bytes = 0;  // of malloc's
        for (uint32_t number = 1; number < survey_.blocks.size(); ++number) {
            const Block& block = survey_.blocks[number];
            if (block.traits & kFree) continue;
            const bool is_mallocs = number < survey_.malloc_blocks;
            const Range range = {block.start - (is_mallocs ? kGranule : 0), block.range().end};
            const uint64_t nbytes = survey_.space.resident_bytes(range);
            live_bytes += is_mallocs ? nbytes : 0;
            if (block.traits & kBuffer) continue;
            if (block.owner == kNoOwner) {
                add_leak(block, nbytes);
            } else if (!(block.traits & kPythons)) {
                add_owned(block, nbytes, is_mallocs);
            }
        }
        reply->blocks = survey_.malloc_blocks;
        reply->free_bytes = survey_.malloc_resident_bytes - live_bytes;
    }

  private:
    static constexpr uint64_t kLargeBlock = 64 << 10;

    // A library's own allocator points to all its memory, whether that is free or not.
    void add_owned(const Block& block, uint64_t nbytes, bool is_mallocs) {
        if (!is_mallocs && block.owner >= kFirstLibrary) return;
        if (survey_.space.use_at(block.start) != kPool) reply->native_bytes += nbytes;
        if (block.owner == kNobody) return;
        const bool is_tie = block.traits & kTie;
        const uint64_t rival = block.rival ^ (is_tie ? uint32_t{1} << 31 : 0);
        if (Share* share =
                share_for(rival << 32 | block.owner, {block.owner, block.rival, is_tie})) {
            add(*share, block, nbytes, names_.address_of(block.name));
        }
    }

    void add_leak(const Block& block, uint64_t nbytes) {
        if (!nbytes) return;
        const bool is_readable = survey_.space.is_resident(block.start);
        const uintptr_t cls = is_readable ? survey_.python.class_in(block.range()) : 0;
        const uint16_t name = is_readable ? names_.number_of(word_at(block.start)) : 0;
        const bool is_large = block.granules * kGranule >= kLargeBlock;
        const uint32_t owner = cls ? kLeakedObject : is_large ? kLargeLeak : kSmallLeak;
        reply->native_bytes += nbytes;
        if (Share* share = share_for(owner, {owner, kNoOwner, false})) {
            add(*share, block, nbytes, cls ? cls : names_.address_of(name));
        }
    }

    Share* share_for(uint64_t key, const Share& blank) {
        if (key != last_key_) last_number_ = &numbers_[last_key_ = key];
        if (!*last_number_ && reply->count < reply->capacity) {
            reply->shares()[reply->count] = blank;
            *last_number_ = ++reply->count;
        }
        return *last_number_ ? &reply->shares()[*last_number_ - 1] : nullptr;
    }

    // The name is chosen by a running vote, which any name with most of the bytes wins.
    static void add(Share& share, const Block& block, uint64_t nbytes, uintptr_t name) {
        share.nbytes += nbytes;
        share.count += 1;
        if (nbytes > share.largest_bytes) {
            share.largest = block.start;
            share.largest_bytes = nbytes;
        }
        if (name == share.name) {
            share.lead += nbytes;
        } else if (nbytes > share.lead) {
            share.name = name;
            share.lead = nbytes - share.lead;
        } else {
            share.lead -= nbytes;
        }
    }

    Survey& survey_;
    ClassNames& names_;
    Table numbers_;  // of shares, from 1
    uint64_t last_key_ = 0;
    uint32_t* last_number_ = nullptr;
};

}  // namespace scan
}  // namespace tensorscope
