// From an object's address to a number, for millions of objects.
//
// Objects lie densely in pages, so this mirrors the address space instead of hashing each address:
// neighbours in memory are neighbours here, and a walk in allocation order stays in cache. A small
// hash table finds a region, the region lists its pages, and a page has one slot for each 16 bytes,
// the size of the smallest object.
#pragma once

#include <cstdint>

#include "column.hpp"

namespace tensorscope {

class AddressMap {
 public:
  // The value stored for `address`, or 0. The address is never dereferenced.
  uint32_t get(const void* pointer) {
    auto address = reinterpret_cast<uintptr_t>(pointer);
    if (regions_.size == 0) {
      return 0;
    }
    Region& region = find(address >> kRegionBits);
    uint32_t page = region.key == 0 ? 0 : pages_[page_index(region, address)];
    return page == 0 ? 0 : slots_[slot_index(page, address)];
  }

  // Where the value for `address` is kept, until the next call. Null if memory ran out.
  uint32_t* slot(const void* pointer) {
    auto address = reinterpret_cast<uintptr_t>(pointer);
    uintptr_t number = address >> kRegionBits;
    Region* region = regions_.size == 0 ? nullptr : &find(number);
    if (region == nullptr || region->key == 0) {
      region = add_region(number);
      if (region == nullptr) {
        return nullptr;
      }
    }
    uint32_t& page = pages_[page_index(*region, address)];
    if (page == 0) {
      if (slots_.extend(kSlotsPerPage) < 0) {
        return nullptr;
      }
      page = static_cast<uint32_t>(slots_.size / kSlotsPerPage);
    }
    return &slots_[slot_index(page, address)];
  }

  size_t nbytes() const { return (pages_.size + slots_.size) * sizeof(uint32_t); }

  void clear() {
    regions_.clear();
    pages_.clear();
    slots_.clear();
  }

 private:
  static constexpr int kSlotBits = 4;
  static constexpr int kPageBits = 10;
  static constexpr int kRegionBits = 20;
  static constexpr size_t kSlotsPerPage = size_t{1} << (kPageBits - kSlotBits);
  static constexpr size_t kPagesPerRegion = size_t{1} << (kRegionBits - kPageBits);

  struct Region {
    uintptr_t key;  // the region's number plus one; 0 marks an empty bucket
    size_t first_page;
  };

  Column<Region> regions_;
  Column<uint32_t> pages_;  // each page's position in slots_, from 1
  Column<uint32_t> slots_;

  static size_t page_index(const Region& region, uintptr_t address) {
    return region.first_page + (address >> kPageBits) % kPagesPerRegion;
  }

  static size_t slot_index(uint32_t page, uintptr_t address) {
    return (page - 1) * kSlotsPerPage + (address >> kSlotBits) % kSlotsPerPage;
  }

  Region& find(uintptr_t number) {
    size_t mask = regions_.size - 1;
    size_t bucket = static_cast<size_t>((number * UINT64_C(0x9E3779B97F4A7C15)) >> 32) & mask;
    while (regions_[bucket].key != 0 && regions_[bucket].key != number + 1) {
      bucket = (bucket + 1) & mask;
    }
    return regions_[bucket];
  }

  Region* add_region(uintptr_t number) {
    bool crowded = pages_.size / kPagesPerRegion * 4 >= regions_.size;
    if ((crowded && rehash() < 0) || pages_.extend(kPagesPerRegion) < 0) {
      return nullptr;
    }
    Region& region = find(number);
    region = {number + 1, pages_.size - kPagesPerRegion};
    return &region;
  }

  int rehash() {
    Column<Region> old;
    if (old.zeros(std::max<size_t>(256, regions_.size * 2)) < 0) {
      return -1;
    }
    old.swap(regions_);
    for (size_t bucket = 0; bucket < old.size; bucket++) {
      if (old[bucket].key != 0) {
        find(old[bucket].key - 1) = old[bucket];
      }
    }
    return 0;
  }
};

}  // namespace tensorscope
