# distutils: language = c++
# distutils: libraries = dl
"""The slots through which a loaded library calls a function that it imports."""

from libc.errno cimport errno
from libc.stdint cimport uintptr_t
from libcpp.string cimport string
from libcpp.vector cimport vector
from posix.dlfcn cimport RTLD_LAZY, dlopen, dlsym
from posix.mman cimport PROT_READ, PROT_WRITE, mprotect

from tensorscope._native.track.slots cimport Slot, slot_at

import mmap
import os


cdef extern from "<dlfcn.h>" nogil:
    enum:
        RTLD_NOLOAD

    void* RTLD_DEFAULT


cdef extern from "elf_imports.hpp" namespace "tensorscope" nogil:
    cdef cppclass Library:
        string path
        uintptr_t base, start, end

    cdef cppclass Import:
        Library library
        void** address
        bint read_only

    vector[Library] find_libraries() except +
    size_t loads "tensorscope::count_loads"()
    bint is_sealed(uintptr_t address) except +
    vector[Import] find_imports(const string& symbol, const string& library) except +


cdef class ImportSlot(Slot):
    cdef readonly str library
    cdef uintptr_t library_start, library_end
    cdef void* definition
    cdef bint read_only

    cdef void* load(self) except? NULL:
        # Until its first call, a lazily bound slot leads to a stub in its own library. That stub
        # rewrites the slot, so a hook that passed a call on to it would evict itself.
        cdef void* function = self.address[0]
        if self.definition != NULL and self.library_start <= <uintptr_t>function < self.library_end:
            return self.definition
        return function

    cdef int store(self, void* function) except -1:
        if self.read_only:
            protect(self.address, PROT_READ | PROT_WRITE)
        self.address[0] = function
        if self.read_only:
            protect(self.address, PROT_READ)
        return 0


def import_slots(str symbol, str library=""):
    """The slots for `symbol` in each loaded object whose path contains `library`."""
    cdef string name = symbol.encode(), fragment = os.fsencode(library)
    cdef vector[Import] imports
    cdef ImportSlot slot
    cdef void* handle
    # A thread that holds the loader's lock may be waiting for the GIL.
    with nogil:
        imports = find_imports(name, fragment)

    slots = []
    for found in imports:
        # Never closed, so that the slot cannot be unmapped beneath us.
        handle = dlopen(found.library.path.c_str(), RTLD_LAZY | RTLD_NOLOAD)
        if handle == NULL:
            continue
        slot = slot_at(found.address, ImportSlot)
        slot.library = os.fsdecode(found.library.path)
        slot.library_start, slot.library_end = found.library.start, found.library.end
        slot.read_only = found.read_only
        slot.definition = dlsym(RTLD_DEFAULT, name.c_str())
        if slot.definition == NULL:
            slot.definition = dlsym(handle, name.c_str())
        slots.append(slot)
    return slots


def method_slot(uintptr_t instance, size_t index):
    """The slot of a C++ object's virtual method."""
    cdef ImportSlot slot = slot_at((<void***>instance)[0] + index, ImportSlot)
    slot.library = ""
    slot.read_only = is_sealed(<uintptr_t>slot.address)
    return slot


def address_of(str symbol):
    """What a call of this function reaches by default, or 0."""
    return <uintptr_t>dlsym(RTLD_DEFAULT, symbol.encode())


def count_loads():
    """A number that rises whenever a library is loaded."""
    cdef size_t count
    with nogil:
        count = loads()
    return count


def loaded_libraries():
    """(path, load bias, first address, end) for each loaded object. The executable has no path."""
    cdef vector[Library] libraries
    with nogil:
        libraries = find_libraries()
    return [(os.fsdecode(each.path), each.base, each.start, each.end) for each in libraries]


cdef int protect(void* address, int access) except -1:
    cdef size_t page_size = mmap.PAGESIZE
    if mprotect(<void*>(<size_t>address & ~(page_size - 1)), page_size, access) != 0:
        raise OSError(errno, os.strerror(errno))
    return 0
