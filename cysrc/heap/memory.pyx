# distutils: language = c++
"""Follow pointers in native structs, where a wrong guess must not crash the kernel."""

cimport cython
from cpython.buffer cimport PyBUF_SIMPLE
from cpython.exc cimport PyErr_SetFromErrno
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_New
from libc.stdint cimport uintptr_t
from libc.string cimport memcpy, strcmp

from tensorscope._native.graph.index cimport NONE
from tensorscope._native.heap.cpython cimport (
    Py_DECREF,
    Py_SIZE,
    Py_TYPE,
    PyBufferProcs,
    PyType_Check,
    PyType_IsSubtype,
    Type,
    derives_from,
)
from tensorscope._native.heap.ndarray cimport Array, Arrays, Span, span_of
from tensorscope._native.heap.table cimport IMMORTAL, Heap, discover


cdef extern from "safe_copy.h":
    int ts_open_channel(int channel[2])
    void ts_close_channel(int channel[2])
    size_t ts_copy_safely(int channel[2], const void* source, void* copy, size_t size)


cdef extern from "Python.h":
    Type PyBytes_Type, PyByteArray_Type
    bint PyMemoryView_Check(PyObject*)
    Py_buffer* PyMemoryView_GET_BUFFER(PyObject*)
    char* PyBytes_AS_STRING(PyObject*)
    char* PyByteArray_AS_STRING(PyObject*)

cdef enum:
    PAGE = 4096
    MOST_WORDS = 256
    MOST_AXES = 64


@cython.final
cdef class Memory:
    def __init__(self, Heap heap=None, Arrays arrays=None):
        """Reading words needs neither."""
        self.heap = Heap() if heap is None else heap
        self.arrays = Arrays(None) if arrays is None else arrays

    def __dealloc__(self):
        if self.is_open:
            ts_close_channel(self.channel)

    cdef size_t copy(self, uintptr_t address, uintptr_t* words, size_t count) except? 0:
        """Returns how many of the words could be read."""
        cdef size_t size = count * sizeof(uintptr_t), done = 0, part
        if address < PAGE or address % sizeof(uintptr_t):
            return 0
        if not self.is_open:
            if ts_open_channel(self.channel) < 0:
                PyErr_SetFromErrno(OSError)
            self.is_open = True
        while done < size:
            part = min(size - done, PAGE - (address + done) % PAGE)
            if not ts_copy_safely(self.channel, <char*>address + done, <char*>words + done, part):
                break
            done += part
        return done // sizeof(uintptr_t)

    def words(self, uintptr_t address, size_t count):
        """The machine words at any address. Those that cannot be read are 0."""
        cdef uintptr_t words[MOST_WORDS]
        if count > MOST_WORDS:
            raise ValueError(f"at most {MOST_WORDS} words can be read at once")
        cdef size_t index, readable = self.copy(address, words, count)
        return [words[index] if index < readable else 0 for index in range(count)]

    cpdef uintptr_t word(self, uintptr_t address, size_t index) except? 0:
        """One word of the struct at any address, or 0 if it cannot be read."""
        cdef uintptr_t word = 0
        if address:
            self.copy(address + index * sizeof(uintptr_t), &word, 1)
        return word

    def can_read(self, uintptr_t address):
        cdef uintptr_t word
        return self.copy(address, &word, 1) == 1

    cdef Type* type_at(self, uintptr_t address) except? NULL:
        """The type of the live object at any address, or null if there is none.

        Freed memory cannot pass for one: the allocator overwrites the reference count with a
        pointer, or leaves it at zero.
        """
        cdef uintptr_t header[2]
        if self.heap.lookup(<void*>address) != NONE:
            return Py_TYPE(<PyObject*>address)
        if self.copy(address, header, 2) < 2 or not 0 < header[0] < IMMORTAL:
            return NULL
        return self.as_class(header[1])

    cdef Type* as_class(self, uintptr_t address) noexcept:
        if self.heap.lookup(<void*>address) == NONE or not PyType_Check(<PyObject*>address):
            return NULL
        return <Type*>address

    def object_at(self, uintptr_t address):
        """The object that a native struct refers to by this address, or None if it is gone."""
        return <object><PyObject*>address if self.type_at(address) else None

    def exporter_at(self, uintptr_t address, uintptr_t data):
        """The node of the array or bytes at `address`, if there is one and it covers `data`.

        This finds objects that only native code refers to. The address may be a mere guess.
        """
        cdef PyObject* pointer = <PyObject*>address
        if self.heap.lookup(pointer) == NONE and not self.is_whole_exporter(address):
            return None
        cdef Span span = self.span(pointer)
        if not span.address <= data < span.address + span.nbytes:
            return None
        return discover(self.heap, pointer)

    cdef bint is_whole_exporter(self, uintptr_t address) except -1:
        """A number beside a class, as in a tuple, looks like an object's header too."""
        cdef Type* type = self.type_at(address)
        cdef uintptr_t words[MOST_WORDS]
        cdef size_t count
        cdef Array array
        if not type or type not in (self.arrays.type, &PyBytes_Type, &PyByteArray_Type):
            return False
        count = type.tp_basicsize // sizeof(uintptr_t)
        if self.copy(address, words, count) < count:
            return False
        if type != self.arrays.type:
            return True
        memcpy(&array, words, sizeof(Array))
        if not 0 <= array.ndim <= MOST_AXES or not self.is_dtype(<uintptr_t>array.dtype):
            return False
        count = array.ndim
        return count == self.copy(<uintptr_t>array.shape, words, count) == self.copy(
            <uintptr_t>array.strides, words, count
        )

    cdef bint is_dtype(self, uintptr_t address) except -1:
        # The common ones are immortal, so their count says nothing.
        cdef Type* type = self.as_class(self.word(address, 1))
        while type and strcmp(type.tp_name, b"numpy.dtype"):
            type = type.tp_base
        return type != NULL

    def span_of_node(self, Py_ssize_t node):
        """The address and size of what an array or bytes covers. The size is 0 for other nodes."""
        self.heap.check(node)
        cdef Span span = self.span(self.heap.objects[node])
        return span.address, span.nbytes

    cdef Span span(self, PyObject* pointer) except *:
        cdef Array* array = <Array*>pointer
        cdef Py_buffer* view
        if not pointer:
            return Span(0, 0)
        if self.arrays.type and PyType_IsSubtype(Py_TYPE(pointer), self.arrays.type):
            itemsize = self.arrays.dtype_of(array).itemsize
            return span_of(array.data, array.ndim, array.shape, array.strides, itemsize)
        if Py_TYPE(pointer) == &PyBytes_Type:
            return Span(<uintptr_t>PyBytes_AS_STRING(pointer), Py_SIZE(pointer))
        if Py_TYPE(pointer) == &PyByteArray_Type:
            return Span(<uintptr_t>PyByteArray_AS_STRING(pointer), Py_SIZE(pointer))
        if PyMemoryView_Check(pointer):
            # Reading these fields is harmless even after a release.
            view = PyMemoryView_GET_BUFFER(pointer)
            return span_of(<char*>view.buf, view.ndim, view.shape, view.strides, view.itemsize)
        return Span(0, 0)


def trusted_word(uintptr_t address, size_t index):
    """One word of a struct, unchecked. docs/architecture.md says when that is allowed."""
    return (<uintptr_t*>address)[index]


def words_of(instance):
    """The words of an object's own struct, from its reference count on."""
    cdef uintptr_t* words = <uintptr_t*><PyObject*>instance
    cdef size_t index, count = Py_TYPE(<PyObject*>instance).tp_basicsize // sizeof(uintptr_t)
    return [words[index] for index in range(count)]


def exported_span(exporter, base):
    """The address and size of a contiguous buffer, without running a subclass's __buffer__."""
    if not isinstance(base, type):
        raise TypeError("base must be a class")
    cdef PyBufferProcs* slots = (<Type*><PyObject*>base).tp_as_buffer
    cdef Py_buffer export
    if not slots or not derives_from(Py_TYPE(<PyObject*>exporter), base):
        raise TypeError(f"{base.__name__} does not export this object's memory")
    slots.bf_getbuffer(<PyObject*>exporter, &export, PyBUF_SIMPLE)
    span = <uintptr_t>export.buf, export.len
    if slots.bf_releasebuffer:
        slots.bf_releasebuffer(<PyObject*>exporter, &export)
    Py_DECREF(<PyObject*>exporter)
    return span


def read_only_span(value):
    """The address and size of all that a value's buffer spans, or None unless it is read-only."""
    cdef Py_buffer* view
    try:
        exported = memoryview(value)
    except (TypeError, ValueError, BufferError):
        return None
    view = PyMemoryView_GET_BUFFER(<PyObject*>exported)
    cdef Span span = span_of(<char*>view.buf, view.ndim, view.shape, view.strides, view.itemsize)
    return (span.address, span.nbytes) if view.readonly else None


def open_capsule(capsule):
    """A capsule's name and the address that it holds."""
    cdef const char* name = PyCapsule_GetName(capsule)
    return <bytes>name if name else b"", <uintptr_t>PyCapsule_GetPointer(capsule, name)


def new_capsule(uintptr_t address):
    """An address in the form that pybind11 takes for a `void*`."""
    return PyCapsule_New(<void*>address, NULL, NULL)
