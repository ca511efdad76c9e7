# distutils: language = c++
"""Read where an Arrow stream's buffers lie, through the Arrow C data interface.

The interface gives no sizes, so they are worked out from lengths and types. They are lower bounds:
a slice says nothing of the elements after it. Exporting reads offsets and bitmaps, so the caller
must know that those have not been lost from a mapped file.
"""

from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.stdint cimport int32_t, int64_t, uintptr_t
from libc.string cimport memcpy


cdef struct Schema:
    const char* format
    const char* name
    const char* metadata
    int64_t flags
    int64_t n_children
    Schema** children
    Schema* dictionary
    void (*release)(Schema*) noexcept
    void* private_data


cdef struct Array:
    int64_t length
    int64_t null_count
    int64_t offset
    int64_t n_buffers
    int64_t n_children
    const void** buffers
    Array** children
    Array* dictionary
    void (*release)(Array*) noexcept
    void* private_data


cdef struct Stream:
    int (*get_schema)(Stream*, Schema*) noexcept
    int (*get_next)(Stream*, Array*) noexcept
    const char* (*get_last_error)(Stream*) noexcept
    void (*release)(Stream*) noexcept
    void* private_data


# The bytes of each element of a fixed-width type, by the start of its format string.
cdef dict WIDTHS = {
    prefix: width
    for width, prefixes in [
        (1, "c C"),
        (2, "s S e"),
        (4, "i I f tdD tts ttm tiM"),
        (8, "l L g tdm ttu ttn tss tsm tsu tsn tDs tDm tDu tDn tiD"),
        (16, "tin"),
    ]
    for prefix in prefixes.split()
}


cdef Stream* open_stream(capsule, Schema* schema) except NULL:
    cdef Stream* stream = <Stream*>PyCapsule_GetPointer(capsule, "arrow_array_stream")
    if not stream.release or stream.get_schema(stream, schema):
        raise ValueError("the Arrow stream has no schema")
    return stream


def has_extension_type(capsule):
    cdef Schema schema
    open_stream(capsule, &schema)
    try:
        return is_or_contains_extension(&schema)
    finally:
        schema.release(&schema)


cdef bint is_or_contains_extension(Schema* schema) except -1:
    # The metadata is a count of pairs, then each key and value after its length.
    cdef const char* cursor = schema.metadata
    cdef int32_t pairs = 0, length
    cdef int64_t index
    if cursor:
        memcpy(&pairs, cursor, 4)
        cursor += 4
    for index in range(2 * pairs):
        memcpy(&length, cursor, 4)
        if index % 2 == 0 and cursor[4 : 4 + length] == b"ARROW:extension:name":
            return True
        cursor += 4 + length
    for index in range(schema.n_children):
        if is_or_contains_extension(schema.children[index]):
            return True
    return schema.dictionary != NULL and is_or_contains_extension(schema.dictionary)


def stream_spans(capsule):
    """Consume a stream. Returns each buffer's address and size, and the bytes before its slice."""
    cdef Schema schema
    cdef Stream* stream = open_stream(capsule, &schema)
    cdef Array array
    cdef list spans = []
    try:
        while stream.get_next(stream, &array) == 0 and array.release:
            try:
                add_spans(&schema, &array, spans)
            finally:
                array.release(&array)
    finally:
        schema.release(&schema)
    return spans


cdef int add_spans(Schema* schema, Array* array, list spans) except -1:
    cdef int64_t index
    format = schema.format.decode()
    for index, nbytes in enumerate(buffer_sizes(format, array)):
        if index < array.n_buffers and array.buffers[index] != NULL and nbytes > 0:
            skipped = array.offset * WIDTHS.get(format[:3], 0) if index == 1 else 0
            spans.append((<uintptr_t>array.buffers[index], nbytes, skipped))
    for index in range(min(schema.n_children, array.n_children)):
        add_spans(schema.children[index], array.children[index], spans)
    if schema.dictionary and array.dictionary:
        add_spans(schema.dictionary, array.dictionary, spans)
    return 0


cdef list buffer_sizes(str format, Array* array):
    cdef int64_t index, end = array.offset + array.length
    bitmap = (end + 7) // 8
    if not array.length or format.startswith("+u"):
        return []
    if format[:3] in WIDTHS:
        return [bitmap, end * WIDTHS[format[:3]]]
    if format == "b":
        return [bitmap, bitmap]
    if format.startswith("w:"):
        return [bitmap, end * int(format[2:])]
    if format.startswith("d:"):
        return [bitmap, end * int((format.split(",") + ["128"])[2]) // 8]
    if format in ("+l", "+m", "+L"):
        return [bitmap, (end + 1) * (8 if format == "+L" else 4)]
    if format in ("u", "z"):
        return [bitmap, (end + 1) * 4, (<const int32_t*>array.buffers[1])[end]]
    if format in ("U", "Z"):
        return [bitmap, (end + 1) * 8, (<const int64_t*>array.buffers[1])[end]]
    if format in ("vu", "vz"):
        # The last buffer lists the sizes of the data buffers.
        return [bitmap, end * 16] + [
            (<const int64_t*>array.buffers[array.n_buffers - 1])[index]
            for index in range(array.n_buffers - 3)
        ]
    return [bitmap]
