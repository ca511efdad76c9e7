// Gives each block to the root that has the cheapest path to it.
//
// Mere reachability is of no use, because stale words connect nearly everything. But a stale word
// tends to point into the middle of a block, and an owner is seldom far from what it owns. So each
// pointer costs more the less it looks like a real one, and one search runs from all roots at once.
// A step from one package's objects to another's costs more too.
#pragma once

#include "class_names.hpp"
#include "survey.hpp"

namespace tensorscope {
namespace scan {

class Attribution {
  public:
    ClassNames names;

    explicit Attribution(Survey& survey)
        : names(survey.space), survey_(survey), blocks_(survey.blocks) {}

    void find_owners() {
        for (const Root& root : survey_.request.roots) {
            const uint32_t cost = root.is_plain ? kPlain : 0;
            const Path path = {cost, root.node, kNoOwner, 0, false, root.family};
            if (root.words) follow(Survey::words_of(root), path, 0);
            const Block* handle = root.words ? nullptr : blocks_.find(root.address);
            if (handle && handle->start == root.address)
                add_step(root.address, kMalloc, path, kHandle, {});
        }
        for (const Segment& each : survey_.space.globals) {
            const uint32_t owner = kFirstLibrary + each.library;
            const Family family = survey_.space.family_at(each.range.start);
            follow(each.range, {kGlobal, owner, kNoOwner, 0, false, family}, 0);
        }
        settle();
    }

    // Follows every pointer that is left. A block that still has no owner after that is lost.
    void find_survivors(uintptr_t own_stack_pointer) {
        barred_ = kFree;
        const Path path = {cost_, kNobody, kNoOwner, 0, false, 0};
        for (uint32_t number = 1; number < blocks_.size(); ++number) {
            Block& block = blocks_[number];
            const bool is_waiting = block.owner != kNoOwner && block.traits & kPythons;
            const bool is_root = block.traits & kBuffer || number >= survey_.malloc_blocks;
            if (is_waiting || (is_root && block.owner == kNoOwner)) {
                block.owner = kNobody;
                block.cost = 0;
                follow(Survey::contents_of(block), path, 0);
            }
        }
        survey_.python.for_live_blocks([&](Range block) { follow(block, path, 0); });
        for (Range stack : survey_.space.stacks) {
            if (stack.contains(own_stack_pointer)) stack.start = own_stack_pointer;
            for (uintptr_t pointer : survey_.request.stack_pointers) {
                if (stack.contains(pointer)) stack.start = pointer & -kGranule;
            }
            follow(stack, path, 0);
        }
        settle();
    }

  private:
    // The costs were tuned on real libraries' objects: see docs/architecture.md.
    static constexpr uint32_t kToStart = 1, kToSize = 9, kToMiddle = 16, kUnaligned = 50;
    static constexpr uint32_t kFromTail = 4, kToStranger = 24;
    static constexpr uint32_t kHandle = 1, kPlain = 20, kGlobal = 30;
    static constexpr uintptr_t kSearchedForWayBack = 1024, kSearchedAhead = 256;
    static constexpr uint32_t kMargin = 1;    // a path that costs this much more is a rival's
    static constexpr uint32_t kQueues = 256;  // more than the cost of any root and step
    static constexpr size_t kBatch = 64;

    struct Path {
        uint32_t cost, owner, rival;
        uint16_t name;
        bool is_tie;
        Family family;
    };

    struct Step {
        uintptr_t target;
        uint32_t block;
        Path path;
        Range source;
    };

    bool is_attributing() const { return barred_ & kBuffer; }

    void follow(Range range, const Path& path, uintptr_t tail) {
        survey_.for_pointers(range, [&](uintptr_t target, Use use, uintptr_t at) {
            add_step(target, use, path, at == tail ? kFromTail : 0, range);
        });
    }

    // Most of the time goes to waiting for memory, so steps are taken in batches.
    void add_step(uintptr_t target, Use use, Path path, uint32_t extra, Range source) {
        if (use != kMalloc && !is_attributing()) return;
        if (use == kUnclaimed && target % kPage == kGranule) extra += kUnaligned;
        const uint32_t block = use == kPool ? survey_.python.struct_at(target) : 0;
        if (use == kPool && !block) return;
        __builtin_prefetch(&survey_.space.starts_at(target));
        __builtin_prefetch(reinterpret_cast<void*>(target));
        path.cost += extra;
        steps_[step_count_++] = {target, block, path, source};
        if (step_count_ == kBatch) take_steps();
    }

    void take_steps() {
        for (size_t index = 0; index < step_count_; ++index) {
            Step& step = steps_[index];
            if (!step.block) step.block = blocks_.last_before(step.target);
            __builtin_prefetch(&blocks_[step.block]);
            prefetch({step.target + 64, step.target + 256});
        }
        for (size_t index = 0; index < step_count_; ++index) take(steps_[index]);
        step_count_ = 0;
    }

    static uint32_t cost_of(uintptr_t target, const Block& block) {
        const uintptr_t offset = target - block.start;
        // A block with a wide alignment may start anywhere within the first page of its mapping.
        const bool is_aligned = target % 32 == 0 && offset <= 64;
        const bool is_paged = target % kPage == 0 && offset < kPage && !(block.traits & kChunk);
        if (target % 8) return kUnaligned;
        if (offset == 0 && block.traits & kSized) return kToSize;
        return offset <= 16 || is_aligned || is_paged ? kToStart : kToMiddle;
    }

    // Neighbours that point at each other belong together, however long a list they make.
    bool points_back(const Block& block, Range source) const {
        const uintptr_t end = std::min(block.range().end, block.start + kSearchedForWayBack);
        bool is_found = false;
        survey_.space.for_resident({block.start, end}, [&](Range part) {
            for (uintptr_t at = part.start; at < part.end; at += sizeof(uintptr_t)) {
                is_found |= word_at(at) - source.start < source.end - source.start;
            }
        });
        return is_found;
    }

    // An object without a class is of the same package as the objects that it points to.
    Family family_ahead(const Block& block, Family expected) {
        if (block.range().end - block.start > kSearchedAhead) return 0;
        Family found = 0;
        survey_.for_pointers(block.range(), [&](uintptr_t target, Use use, uintptr_t) {
            const Block* next = use == kMalloc ? blocks_.find(target) : nullptr;
            const bool has_class = next && next->start == target && next->family;
            if (has_class && !(next->traits & kFree) && found != expected) found = next->family;
        });
        return found;
    }

    void take(const Step& step) {
        Block& block = blocks_[step.block];
        if (!block.range().contains(step.target) || block.traits & barred_) return;
        if (!is_attributing() && block.owner != kNoOwner) return;
        const Path& path = step.path;
        Family family = block.family;
        if (!family && path.family && path.cost <= block.cost && is_attributing()) {
            family = family_ahead(block, path.family);
        }
        const bool is_stranger = path.family && family && path.family != family;
        uint32_t cost = path.cost + cost_of(step.target, block) + is_stranger * kToStranger;
        const bool could_be_free = path.cost && cost == path.cost + kToStart && cost <= block.cost;
        if (could_be_free && is_attributing() && points_back(block, step.source)) cost = path.cost;
        if (cost < block.cost) {
            const uint32_t beaten = block.cost <= cost + kMargin ? block.owner : kNoOwner;
            block.cost = cost;
            block.owner = path.owner;
            block.name = path.name;
            block.path_family = family ? family : path.family;
            block.rival = kNoOwner;
            block.traits &= ~kTie;
            contest(block, path.rival, path.is_tie);
            contest(block, beaten, false);
            enqueue(step.block, cost);
        } else if (cost <= block.cost + kMargin) {
            const bool is_level = cost == block.cost;
            const bool has_changed = path.owner == block.owner
                                         ? is_level && contest(block, path.rival, path.is_tie)
                                         : contest(block, path.owner, is_level);
            if (has_changed && block.traits & kRead) {  // what lies behind it has that rival too
                block.traits &= ~kRead;
                enqueue(step.block, std::max(cost_, block.cost));
            }
        }
    }

    static bool contest(Block& block, uint32_t rival, bool is_tie) {
        const bool is_better = block.rival == kNoOwner || (is_tie && !(block.traits & kTie));
        if (!is_better || rival == block.owner || std::max(rival, block.owner) >= kFirstLibrary) {
            return false;
        }
        block.rival = rival;
        block.traits |= is_tie ? kTie : 0;
        return true;
    }

    void enqueue(uint32_t block, uint32_t cost) {
        queues_[std::max(cost, cost_) % kQueues].push(block);
        ++waiting_;
    }

    static void prefetch(Range range) {
        for (uintptr_t at = range.start; at < std::min(range.end, range.start + 512); at += 64) {
            __builtin_prefetch(reinterpret_cast<void*>(at));
        }
    }

    void settle() {
        for (take_steps(); waiting_; ++cost_) {
            List<uint32_t>& queue = queues_[cost_ % kQueues];
            for (size_t index = 0; index < queue.size; ++index, --waiting_) {
                if (index + 16 < queue.size) __builtin_prefetch(&blocks_[queue[index + 16]]);
                if (index + 8 < queue.size) prefetch(blocks_[queue[index + 8]].range());
                read(queue[index]);
                if (index + 1 == queue.size) take_steps();
            }
            queue.size = 0;
        }
    }

    void read(uint32_t number) {
        Block& block = blocks_[number];
        if (block.traits & kRead) return;
        block.traits |= kRead;
        if (survey_.space.is_resident(block.start)) {
            if (survey_.python.class_in(block.range())) block.traits |= kPythons;
            if (const uint16_t name = names.number_of(word_at(block.start))) block.name = name;
        }
        // A Python object is a root by itself, so no other root's path runs through it.
        if (block.traits & kPythons && is_attributing()) return;
        const bool is_tie = block.traits & kTie;
        const Path path = {block.cost, block.owner, block.rival,
                           block.name, is_tie,      block.path_family};
        follow(Survey::contents_of(block), path, block.traits & kChunk ? block.range().end : 0);
    }

    Survey& survey_;
    Blocks& blocks_;
    uint8_t barred_ = kFree | kBuffer;  // the traits of blocks that no step enters
    List<uint32_t> queues_[kQueues];
    uint32_t cost_ = 0;  // of the queue whose turn it is
    size_t waiting_ = 0;
    Step steps_[kBatch];
    size_t step_count_ = 0;
};

}  // namespace scan
}  // namespace tensorscope
