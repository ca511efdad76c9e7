// A growable array of plain values.
//
// Unlike std::vector it reports failure as a Python MemoryError and never throws: a thread's first
// C++ exception allocates, and aborts the process if it cannot.
#pragma once

#include <Python.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "pages.hpp"

namespace tensorscope {

struct Contents {
  void* data;
  size_t count;
  size_t width;
};

template <typename T>
class Column {
 public:
  T* data = nullptr;
  size_t size = 0;

  Column() = default;
  Column(const Column&) = delete;
  Column& operator=(const Column&) = delete;
  ~Column() { clear(); }

  T& operator[](size_t index) { return data[index]; }
  T& last() { return data[size - 1]; }
  Contents contents() { return {data, size, sizeof(T)}; }
  T pop() { return data[--size]; }

  int push(T value) {
    if (size == capacity_ && reserve(size + 1) < 0) {
      return -1;
    }
    data[size++] = value;
    return 0;
  }

  // Append `count` values whose bytes are zero.
  int extend(size_t count) {
    if (reserve(size + count) < 0) {
      return -1;
    }
    std::memset(static_cast<void*>(data + size), 0, count * sizeof(T));
    size += count;
    return 0;
  }

  // Replace the contents by `count` zeros. Pages that are never written cost nothing.
  int zeros(size_t count) {
    clear();
    capacity_ = std::max<size_t>(count, 1);
    data = static_cast<T*>(allocate_zeroed(capacity_ * sizeof(T)));
    if (data == nullptr) {
      capacity_ = 0;
      PyErr_NoMemory();
      return -1;
    }
    size = count;
    return 0;
  }

  void sort(bool (*before)(const T&, const T&)) { std::stable_sort(data, data + size, before); }

  void swap(Column& other) {
    std::swap(data, other.data);
    std::swap(size, other.size);
    std::swap(capacity_, other.capacity_);
  }

  void clear() {
    release(data, capacity_ * sizeof(T));
    data = nullptr;
    size = capacity_ = 0;
  }

 private:
  size_t capacity_ = 0;

  int reserve(size_t wanted) {
    if (wanted <= capacity_ && data != nullptr) {
      return 0;
    }
    size_t capacity = std::max({wanted, capacity_ + capacity_ / 2, size_t{16}});
    void* moved = reallocate(data, capacity_ * sizeof(T), capacity * sizeof(T));
    if (moved == nullptr) {
      PyErr_NoMemory();
      return -1;
    }
    data = static_cast<T*>(moved);
    capacity_ = capacity;
    return 0;
  }
};

}  // namespace tensorscope
