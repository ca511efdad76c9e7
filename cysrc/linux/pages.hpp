// Large columns are mapped directly. They grow without copying, use huge pages, and go back to the
// system at once. Through malloc they would linger in the free lists that the report measures, and
// raise glibc's mmap threshold for the program under inspection.
#pragma once

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

namespace tensorscope {

inline bool is_mapped(size_t size) { return size >= 64 * 1024; }

inline void* prefer_huge_pages(void* block, size_t size) {
  if (block == MAP_FAILED) {
    return nullptr;
  }
  madvise(block, size, MADV_HUGEPAGE);
  return block;
}

inline void* allocate_zeroed(size_t size) {
  if (!is_mapped(size)) {
    return std::calloc(size, 1);
  }
  int flags = MAP_PRIVATE | MAP_ANONYMOUS;
  return prefer_huge_pages(mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0), size);
}

inline void release(void* block, size_t size) {
  if (is_mapped(size)) {
    munmap(block, size);
  } else {
    std::free(block);
  }
}

// Only ever grows.
inline void* reallocate(void* block, size_t old_size, size_t size) {
  if (is_mapped(old_size)) {
    return prefer_huge_pages(mremap(block, old_size, size, MREMAP_MAYMOVE), size);
  }
  if (!is_mapped(size)) {
    return std::realloc(block, size);
  }
  void* moved = allocate_zeroed(size);
  if (moved != nullptr && block != nullptr) {
    std::memcpy(moved, block, old_size);
    std::free(block);
  }
  return moved;
}

}  // namespace tensorscope
