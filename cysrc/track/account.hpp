// The figures for one stretch of time: a run, a cell or a statement.
#pragma once

#include <cstdint>
#include <new>
#include <utility>
#include <vector>

#include "flat_map.hpp"
#include "libraries.hpp"
#include "sites.hpp"
#include "timeline.hpp"

namespace tensorscope {

struct Block {
    uintptr_t key;  // its address, inverted, or a deep scan would take our tables for its owner
    uint64_t nbytes;
    uint64_t serial;  // rises with each allocation
    SiteId site;
    Library library;
};

struct Event {
    Block block;
    bool freed;
};

struct Totals {
    uint64_t allocated, freed, peak;
    uint64_t lost;  // records for which there was no room
};

using Shares = std::vector<std::pair<SiteId, uint64_t>>;

// Counts the blocks of `min_bytes` and more that were allocated while it was open. No account
// depends on another, which is why they nest.
class Account {
  public:
    Account(uint64_t min_bytes, size_t max_events, bool keeps_timeline, bool counts_native)
        : min_bytes(min_bytes),
          max_events_(max_events),
          keeps_timeline_(keeps_timeline),
          counts_native_(counts_native) {}

    void add(const Block& block) noexcept {
        if (!counts(block)) return;
        if (max_events_) log(block, false);
        change_share(block.site, block.nbytes);
        totals.allocated += block.nbytes;
        if (live() > totals.peak) totals.peak = live();
        if (keeps_timeline_) timeline.record(live());
    }

    void remove(const Block& block) noexcept {
        if (!counts(block)) return;
        if (max_events_) log(block, true);
        if (block.serial < first_serial) return;
        change_share(block.site, -static_cast<int64_t>(block.nbytes));
        totals.freed += block.nbytes;
        if (keeps_timeline_) timeline.record(live());
    }

    // As if it had never been added. The peak stands, since it is about to be added anew.
    void retract(const Block& block) noexcept {
        if (!counts(block) || block.serial < first_serial) return;
        change_share(block.site, -static_cast<int64_t>(block.nbytes));
        totals.allocated -= block.nbytes;
    }

    // The bytes that each site had live at the moment of the peak.
    Shares shares_at_peak() const {
        Shares result;
        shares_.for_each([&](SiteId site, Share share) {
            if (settled(share).at_peak > 0) result.emplace_back(site, share.at_peak);
        });
        return result;
    }

    template <typename Visit>
    void for_each_live_share(Visit visit) const {
        shares_.for_each([&](SiteId site, Share share) {
            if (share.live > 0) visit(site, share.live);
        });
    }

    // Drops the sites that no longer matter, and appends the others to `in_use`.
    void sweep(std::vector<SiteId>& in_use) {
        std::vector<SiteId> unused;
        shares_.for_each([&](SiteId site, Share share) {
            (settled(share).at_peak || share.live ? in_use : unused).push_back(site);
        });
        for (SiteId site : unused) shares_.take(site);
        last_site_ = 0;
        for (const Event& event : events) in_use.push_back(event.block.site);
    }

    const uint64_t min_bytes;
    uint64_t first_serial = 0;
    Totals totals = {};
    Timeline timeline;
    std::vector<Event> events;

  private:
    struct Share {
        int64_t live, at_peak;
        uint64_t peak;  // the peak that `at_peak` belongs to
    };

    bool counts(const Block& block) const {
        return block.nbytes >= min_bytes && (counts_native_ || !is_native(block.library));
    }

    uint64_t live() const { return totals.allocated - totals.freed; }

    // Copying every share at each new peak would be quadratic. But a share that has not been
    // touched since the peak still has the value it had then, so it is copied on its next use.
    Share& settled(Share& share) const noexcept {
        if (share.peak != totals.peak) share = {share.live, share.live, totals.peak};
        return share;
    }

    // Only in a tight loop does the cost of a look-up show, and there the site repeats.
    void change_share(SiteId site, int64_t change) noexcept {
        if (site == last_site_ || look_up(site)) settled(*last_share_).live += change;
    }

    Py_NO_INLINE bool look_up(SiteId site) noexcept {
        try {
            last_share_ = &shares_[site];
            last_site_ = site;
            return true;
        } catch (const std::bad_alloc&) {
            ++totals.lost;
            return false;
        }
    }

    Py_NO_INLINE void log(const Block& block, bool freed) noexcept {
        try {
            if (events.size() < max_events_) return events.push_back({block, freed});
        } catch (const std::bad_alloc&) {
        }
        ++totals.lost;
    }

    const size_t max_events_;
    const bool keeps_timeline_, counts_native_;
    FlatMap<Share> shares_;
    SiteId last_site_ = 0;
    Share* last_share_ = nullptr;
};

}  // namespace tensorscope
