// What each page of the frozen copy is used for, and whether it is resident.
//
// The scan asks this of every word that it reads, so the answer takes two loads: a table of
// gigabytes leads to a byte for each page.
#pragma once

#include <fcntl.h>

#include <cstdlib>
#include <cstring>
#include <iterator>

#include "scratch.hpp"

namespace tensorscope {
namespace scan {

constexpr uintptr_t kPage = 4096;  // of these tables; the system's pages may be larger
constexpr uintptr_t kGranule = 16;

enum Use : uint8_t {
    kNothing,
    kStack,
    kData,       // wholly within a buffer, outside malloc
    kMalloc,     // this and the next two may hold blocks
    kPool,       // of Python's small objects
    kUnclaimed,  // anonymous memory, as of an allocator that a library brings along
    kImage,      // of a library; its family is added to this
};

inline bool may_hold_blocks(Use use) { return kMalloc <= use && use < kImage; }

// Which blocks start in a page, by granule, and the number of the first that does or would.
struct Starts {
    uint64_t bits[kPage / kGranule / 64];
    uint32_t first;
};

struct Segment {
    Range range;
    uint32_t library;
};

class AddressSpace {
  public:
    List<Range> anonymous;  // neighbours are joined, as the kernel joins and splits them at will
    List<Range> stacks;     // each may run on into other anonymous memory
    List<Segment> globals;
    const uintptr_t system_page = getpagesize();

    explicit AddressSpace(Items<Image> libraries) {
        // Before any other table is mapped, or that would be listed and then move.
        const char* line = read_maps();
        gigabytes_ = reserve<Gigabyte*>(size_t{1} << (kAddressBits - 30));
        for (Range guard = {}; *line; line = std::strchr(line, '\n') + 1) {
            add_mapping(line, libraries, guard);
        }
        const int pagemap = open("/proc/self/pagemap", O_RDONLY);
        if (pagemap < 0) end_with(kUnreadable);
        for (const Range& range : anonymous) read_residency(pagemap, range, kUnclaimed);
        for (const Segment& each : globals)
            read_residency(pagemap, each.range, use_at(each.range.start));
    }

    Use use_at(uintptr_t address) const { return Use(state_at(address) & ~kResident); }
    bool is_image(uintptr_t address) const { return use_at(address) >= kImage; }
    Family family_at(uintptr_t address) const { return std::max(use_at(address), kImage) - kImage; }
    bool is_resident(uintptr_t address) const { return state_at(address) & kResident; }
    Starts& starts_at(uintptr_t address) { return of(address).starts[page_of(address)]; }

    void set_use(Range range, Use use) {
        for (uintptr_t page = range.start & -kPage; page < range.end; page += kPage) {
            uint8_t& state = of(page).states[page_of(page)];
            state = (state & kResident) | use;
        }
    }

    // Calls `visit` with the part of the range that lies in each resident page.
    template <typename Visit>
    void for_resident(Range range, Visit visit) const {
        for (uintptr_t at = range.start, next; at < range.end; at = next) {
            next = std::min((at & -kPage) + kPage, range.end);
            if (is_resident(at)) visit(Range{at, next});
        }
    }

    uint64_t resident_bytes(Range range) const {
        uint64_t nbytes = 0;
        for_resident(range, [&](Range part) { nbytes += part.end - part.start; });
        return nbytes;
    }

  private:
    static constexpr int kAddressBits = 48;
    static constexpr uint8_t kResident = 0x80;
    static constexpr size_t kPagesPerGigabyte = (1 << 30) / kPage;
    static constexpr size_t kLongestMaps = 16 << 20;
    static constexpr uintptr_t kLargestGuard = 64 << 10;
    static constexpr uintptr_t kLargestMapping = uintptr_t{1} << 40;  // a sanitizer's shadow

    struct Gigabyte {
        uint8_t states[kPagesPerGigabyte];
        Starts starts[kPagesPerGigabyte];
    };

    static size_t page_of(uintptr_t address) { return address / kPage % kPagesPerGigabyte; }

    uint8_t state_at(uintptr_t address) const {
        const Gigabyte* table = address >> kAddressBits ? nullptr : gigabytes_[address >> 30];
        return table ? table->states[page_of(address)] : 0;
    }

    Gigabyte& of(uintptr_t address) {
        Gigabyte*& table = gigabytes_[address >> 30];
        return *(table ? table : table = reserve<Gigabyte>(1));
    }

    static const char* read_maps() {
        char* text = reserve<char>(kLongestMaps);
        const int file = open("/proc/self/maps", O_RDONLY);
        size_t length = 0;
        for (ssize_t count; (count = read(file, text + length, kLongestMaps - 1 - length)) > 0;) {
            length += count;
        }
        if (!length || text[length - 1] != '\n') end_with(kUnreadable);
        return text;
    }

    // The line is "start-end rwxp offset device inode path".
    void add_mapping(const char* line, Items<Image> libraries, Range& guard) {
        char* rest;
        const uintptr_t start = std::strtoull(line, &rest, 16);
        const Range range = {start, std::strtoull(rest + 1, &rest, 16)};
        const char* access = rest + 1;
        const char* device = std::strchr(access + 5, ' ') + 1;
        const bool is_file = std::strtoull(std::strchr(device, ' '), &rest, 10) != 0;
        const char* path = rest + std::strspn(rest, " ");
        const bool is_writable = access[1] == 'w' && access[3] == 'p';
        if (range.end >> kAddressBits || range.end - range.start > kLargestMapping) return;
        if (access[0] != 'r') {
            if (range.end - range.start <= kLargestGuard) guard = range;
            return;
        }

        Range own = range;
        const auto ends_first = [](const Image& each, uintptr_t at) {
            return each.range.end <= at;
        };
        const Image* library =
            std::lower_bound(libraries.begin(), libraries.end(), start, ends_first);
        if (library != libraries.end() && library->range.start < range.end && *path != '[') {
            // The mapping of a library's zeroed globals may be joined to what lies around it.
            const uintptr_t first = library->range.start & -system_page;
            const uintptr_t end = (library->range.end + system_page - 1) & -system_page;
            const Range part = {std::max(start, first), std::min(range.end, end)};
            set_use(part, Use(kImage + library->family));
            if (is_writable) globals.push({part, uint32_t(library - libraries.begin())});
            own.start = part.end;
        }
        if (!is_writable || is_file || own.start == own.end) return;
        if (guard.end == start || std::strncmp(path, "[stack]", 7) == 0) stacks.push(own);
        if (anonymous.size && anonymous[anonymous.size - 1].end == own.start) {
            anonymous[anonymous.size - 1].end = own.end;
        } else {
            anonymous.push(own);
        }
    }

    // A page that is swapped out counts, for the pointers in it. One of a file has none.
    void read_residency(int pagemap, Range range, Use use) {
        constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62, kOfAFile = uint64_t{1} << 61;
        uint64_t entries[2048];
        for (uintptr_t at = range.start; at < range.end;) {
            const size_t count = std::min(std::size(entries), (range.end - at) / system_page);
            const ssize_t nbytes = count * sizeof(uint64_t);
            if (pread(pagemap, entries, nbytes, at / system_page * sizeof(uint64_t)) != nbytes) {
                end_with(kUnreadable);
            }
            for (size_t index = 0; index < count; ++index, at += system_page) {
                if (!(entries[index] & kPresentOrSwapped) || entries[index] & kOfAFile) continue;
                for (uintptr_t page = at; page < at + system_page; page += kPage) {
                    of(page).states[page_of(page)] = kResident | use;
                    spend(sizeof(Starts));
                }
            }
        }
    }

    Gigabyte** gigabytes_;
};

}  // namespace scan
}  // namespace tensorscope
