# distutils: language = c++
"""Names the function at an address of an ELF file. Unlike `dladdr`, it knows static ones."""

from libc.stdint cimport uint64_t
from libc.stdlib cimport free
from libc.string cimport memchr, memcmp


cdef extern from "<elf.h>":
    enum:
        SHT_SYMTAB
        SHT_DYNSYM
        STT_FUNC

    ctypedef struct Elf64_Ehdr:
        uint64_t e_shoff, e_shnum

    ctypedef struct Elf64_Shdr:
        uint64_t sh_type, sh_offset, sh_size, sh_link

    ctypedef struct Elf64_Sym:
        uint64_t st_name, st_info, st_value, st_size

    int ELF64_ST_TYPE(uint64_t info)


cdef extern from "<cxxabi.h>":
    char* demangled "abi::__cxa_demangle"(const char* name, char*, size_t*, int* status)


def function_at(const unsigned char[::1] image not None, uint64_t address):
    """None if no symbol covers the address. Raises ValueError if the file is not well formed."""
    cdef const Elf64_Ehdr* header = <const Elf64_Ehdr*>part(image, 0, sizeof(Elf64_Ehdr))
    if memcmp(header, b"\x7fELF\x02", 5) != 0:
        raise ValueError("not a 64-bit ELF file")
    cdef const Elf64_Shdr* sections = <const Elf64_Shdr*>part(
        image, header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr)
    )
    cdef const Elf64_Shdr* table
    cdef const Elf64_Sym* symbol
    cdef size_t index
    for index in range(header.e_shnum):
        table = &sections[index]
        if table.sh_type in (SHT_SYMTAB, SHT_DYNSYM) and table.sh_link < header.e_shnum:
            symbol = search(image, table, address)
            if symbol != NULL:
                return demangle(string_at(image, &sections[table.sh_link], symbol.st_name))
    return None


cdef const Elf64_Sym* search(
    const unsigned char[::1] image, const Elf64_Shdr* table, uint64_t address
) except? NULL:
    cdef const Elf64_Sym* symbols = <const Elf64_Sym*>part(image, table.sh_offset, table.sh_size)
    cdef size_t index
    for index in range(table.sh_size // sizeof(Elf64_Sym)):
        if (
            address - symbols[index].st_value < symbols[index].st_size
            and ELF64_ST_TYPE(symbols[index].st_info) == STT_FUNC
        ):
            return &symbols[index]
    return NULL


cdef bytes string_at(const unsigned char[::1] image, const Elf64_Shdr* table, uint64_t offset):
    cdef const char* strings = part(image, table.sh_offset, table.sh_size)
    if offset >= table.sh_size or not memchr(strings + offset, 0, table.sh_size - offset):
        raise ValueError("a name lies outside its table")
    return strings + offset


cdef const char* part(const unsigned char[::1] image, uint64_t offset, uint64_t size) except NULL:
    cdef uint64_t length = image.shape[0]
    if offset >= length or size > length - offset:
        raise ValueError("the file is cut short")
    return <const char*>&image[offset]


cdef str demangle(bytes name):
    cdef int status = 0
    cdef char* readable = demangled(name, NULL, NULL, &status) if name.startswith(b"_Z") else NULL
    try:
        return (<bytes>readable if readable else name).decode(errors="replace")
    finally:
        free(readable)
