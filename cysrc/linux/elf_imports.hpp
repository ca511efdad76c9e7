// Finds the pointers through which loaded ELF objects call a named function.
#pragma once

#include <link.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <new>
#include <string>
#include <vector>

namespace tensorscope {

struct Library {
    std::string path;      // empty for the executable
    uintptr_t base;        // what the loader added to the file's addresses
    uintptr_t start, end;  // of its segments
};

struct Import {
    Library library;
    void** address;
    bool read_only;  // the loader sealed its page after relocating (RELRO)
};

namespace elf {

inline bool is_import(const Elf64_Rela& relocation) {
    const auto type = ELF64_R_TYPE(relocation.r_info);
#if defined(__x86_64__)
    return type == R_X86_64_JUMP_SLOT || type == R_X86_64_GLOB_DAT;
#elif defined(__aarch64__)
    return type == R_AARCH64_JUMP_SLOT || type == R_AARCH64_GLOB_DAT;
#else
    return false;
#endif
}

class Object {
  public:
    explicit Object(const dl_phdr_info& info) : path_(info.dlpi_name), base_(info.dlpi_addr) {
        const uintptr_t page_mask = ~static_cast<uintptr_t>(sysconf(_SC_PAGESIZE) - 1);
        for (int i = 0; i < info.dlpi_phnum; ++i) {
            const auto& segment = info.dlpi_phdr[i];
            const uintptr_t start = base_ + segment.p_vaddr;
            if (segment.p_type == PT_LOAD) {
                start_ = std::min(start_, start);
                end_ = std::max<uintptr_t>(end_, start + segment.p_memsz);
            } else if (segment.p_type == PT_DYNAMIC) {
                dynamic_ = reinterpret_cast<const ElfW(Dyn)*>(start);
            } else if (segment.p_type == PT_GNU_RELRO) {
                // The loader rounds both ends down.
                sealed_start_ = start & page_mask;
                sealed_end_ = (start + segment.p_memsz) & page_mask;
            }
        }
    }

    const char* path() const { return path_; }
    Library library() const { return {path_, base_, start_, end_}; }

    bool is_sealed(uintptr_t address) const {
        return sealed_start_ <= address && address < sealed_end_;
    }

    void find(const std::string& symbol, std::vector<Import>& found) const {
        search(table<Elf64_Rela>(DT_JMPREL), entry(DT_PLTRELSZ), symbol, found);
        search(table<Elf64_Rela>(DT_RELA), entry(DT_RELASZ), symbol, found);
    }

  private:
    uintptr_t entry(int tag) const {
        for (auto* item = dynamic_; item && item->d_tag != DT_NULL; ++item) {
            if (item->d_tag == tag) return item->d_un.d_val;
        }
        return 0;
    }

    // glibc relocates these addresses in place; musl and the vDSO leave them as offsets.
    template <typename T>
    const T* table(int tag) const {
        const uintptr_t value = entry(tag);
        return reinterpret_cast<const T*>(value && value < base_ ? base_ + value : value);
    }

    void search(const Elf64_Rela* relocations, size_t nbytes, const std::string& symbol,
                std::vector<Import>& found) const {
        const auto* symbols = table<Elf64_Sym>(DT_SYMTAB);
        const auto* names = table<char>(DT_STRTAB);
        if (!relocations || !symbols || !names) return;
        for (size_t i = 0; i < nbytes / sizeof(Elf64_Rela); ++i) {
            const Elf64_Rela& relocation = relocations[i];
            if (!is_import(relocation)) continue;
            const char* name = names + symbols[ELF64_R_SYM(relocation.r_info)].st_name;
            if (std::strcmp(name, symbol.c_str()) != 0) continue;
            const uintptr_t address = base_ + relocation.r_offset;
            found.push_back({library(), reinterpret_cast<void**>(address), is_sealed(address)});
        }
    }

    const char* path_;
    uintptr_t base_;
    uintptr_t start_ = UINTPTR_MAX, end_ = 0;
    const ElfW(Dyn)* dynamic_ = nullptr;
    uintptr_t sealed_start_ = 0, sealed_end_ = 0;
};

template <typename Visit>
void for_each_object(Visit visit) {
    auto callback = [](dl_phdr_info* info, size_t, void* visitor) {
        try {
            (*static_cast<Visit*>(visitor))(Object(*info));
            return 0;
        } catch (const std::bad_alloc&) {
            return 1;  // Unwinding through the loader would leave it locked.
        }
    };
    if (dl_iterate_phdr(callback, &visit) != 0) throw std::bad_alloc();
}

}  // namespace elf

inline std::vector<Library> find_libraries() {
    std::vector<Library> found;
    elf::for_each_object([&](const elf::Object& object) { found.push_back(object.library()); });
    return found;
}

// How many objects have been loaded so far, unloaded ones included.
inline uint64_t count_loads() {
    uint64_t count = 0;
    const auto read = [](dl_phdr_info* info, size_t, void* result) {
        *static_cast<uint64_t*>(result) = info->dlpi_adds;
        return 1;
    };
    dl_iterate_phdr(read, &count);
    return count;
}

inline bool is_sealed(uintptr_t address) {
    bool found = false;
    elf::for_each_object([&](const elf::Object& object) { found |= object.is_sealed(address); });
    return found;
}

// The imports of `symbol` by every object whose path contains `library`.
inline std::vector<Import> find_imports(const std::string& symbol, const std::string& library) {
    std::vector<Import> found;
    elf::for_each_object([&](const elf::Object& object) {
        if (std::strstr(object.path(), library.c_str())) object.find(symbol, found);
    });
    return found;
}

}  // namespace tensorscope
