// Names a C++ object by the run-time type information that its vtable points to.
#pragma once

#include "address_space.hpp"

namespace tensorscope {
namespace scan {

class ClassNames {
  public:
    explicit ClassNames(const AddressSpace& space) : space_(space) { names_.push(0); }

    uintptr_t address_of(uint16_t number) { return names_[number]; }

    // A number for the class of an object whose first word this is, or 0.
    uint16_t number_of(uintptr_t vtable) {
        if (!is_readable(vtable) || names_.size > UINT16_MAX) return 0;
        uint32_t& known = numbers_[vtable];
        if (!known) {
            const uintptr_t name = name_behind(vtable);
            if (name) names_.push(name);
            known = name ? names_.size : 1;
        }
        return known - 1;
    }

  private:
    static constexpr size_t kLongestName = 1000;

    bool is_readable(uintptr_t address) const {
        return address % sizeof(uintptr_t) == 0 && space_.is_image(address - 16) &&
               space_.is_image(address + 8);
    }

    // Before a vtable lie the object's offset and a type_info, which has a vtable and a name.
    uintptr_t name_behind(uintptr_t vtable) const {
        const uintptr_t type = word_at(vtable, -1);
        if (word_at(vtable, -2) || !is_readable(type) || !is_readable(word_at(type))) return 0;
        const uintptr_t name = word_at(type, 1);
        if (!space_.is_image(name)) return 0;
        // The process will read it too, so it must end within the library.
        const char* text = reinterpret_cast<const char*>(name);
        size_t length = 0;
        while (length < kLongestName && space_.is_image(name + length) && text[length]) {
            ++length;
        }
        const bool has_ended = space_.is_image(name + length) && !text[length];
        return length && has_ended && std::strchr("123456789NS*", *text) ? name : 0;
    }

    const AddressSpace& space_;
    Table numbers_;  // from 1
    List<uintptr_t> names_;
};

}  // namespace scan
}  // namespace tensorscope
