// What a guard has seen, as plain data. Repeats are folded, so that a loop cannot fill memory.
#pragma once

#include <map>
#include <string>
#include <tuple>

#include "arena.hpp"
#include "native_stack.hpp"

namespace tensorscope {

// Accesses outside a buffer, or to a freed one, by one instruction on behalf of one line.
struct Access {
    Buffer buffer;
    bool is_write;
    SiteId site;        // zero if the write was only found afterwards
    NativeStack stack;  // empty in that case
    // Offsets from the start of the buffer. A trap gives only the first byte of an access.
    ptrdiff_t lowest, highest, second_highest;
    bool is_exact;  // `highest` is the last byte touched
    size_t count;

    void extend(ptrdiff_t first, ptrdiff_t last) {
        if (count++ == 0) {
            lowest = first;
            highest = second_highest = last;
        }
        lowest = std::min(lowest, first);
        if (last > highest) second_highest = std::exchange(highest, last);
    }
};

// References dropped without the GIL, by one instruction on behalf of one line.
struct Release {
    std::string type_name;
    bool is_export;
    size_t nbytes;  // of an export
    SiteId site;
    NativeStack stack;
    long thread_id;  // the kernel's
    std::string thread_name;
    bool is_native_thread;
    size_t count;
};

struct Counts {
    size_t guarded, near_mapping_limit, without_room, unrecorded;
};

struct Incidents {
    static constexpr size_t kMost = 1000;

    using AccessKey = std::tuple<uintptr_t, SiteId, SiteId, size_t, bool, bool>;
    using ReleaseKey = std::tuple<uintptr_t, SiteId, std::string>;

    std::map<AccessKey, Access> accesses;
    std::map<ReleaseKey, Release> releases;
    Counts counts{};

    // The record for a key, zeroed if it is new. Null if there is no room for it.
    template <typename Key, typename Record>
    Record* record(std::map<Key, Record>& records, const Key& key) noexcept {
        try {
            if (records.size() < kMost || records.count(key)) return &records[key];
        } catch (const std::bad_alloc&) {
        }
        ++counts.unrecorded;
        return nullptr;
    }

    std::vector<Access> all_accesses() const { return values_of(accesses); }
    std::vector<Release> all_releases() const { return values_of(releases); }

  private:
    template <typename Key, typename Record>
    static std::vector<Record> values_of(const std::map<Key, Record>& records) {
        std::vector<Record> values;
        for (const auto& entry : records) values.push_back(entry.second);
        return values;
    }
};

}  // namespace tensorscope
