# distutils: language = c++
"""What the steps of paths, such as `.weight` and `['features']`, contribute to their shapes."""

cimport cython


@cython.final
cdef class StepTable:
    """`openers` are the steps, such as `.__dict__`, after which a key is a name."""

    def __init__(self, tuple steps not None, set openers not None):
        cdef str step
        for step in steps:
            self.classes.push(OPENS_NAMES if step in openers else class_of(step))
            self.hashes.push(hash_without_indexes(step))


cdef uint8_t class_of(str step) except? 0:
    if not step.startswith("["):
        return NAME
    # torch numbers a container's layers with strings.
    cdef Py_ssize_t end = end_of_digits(step, 2)
    if end > 2 and len(step) == end + 2 and step[1] == "'" == step[end]:
        return INDEX
    return KEY


cdef uint64_t hash_without_indexes(str step) except? 0:
    """FNV-1a, which unlike Python's hash is the same in every process."""
    cdef uint64_t hash = 0xCBF29CE484222325ULL
    cdef Py_ssize_t index = 0, end
    cdef Py_UCS4 character
    while index < len(step):
        character = step[index]
        hash = (hash ^ <uint64_t>character) * 0x100000001B3ULL
        index += 1
        if character == "[":
            end = end_of_digits(step, index)
            if end < len(step) and step[end] == "]":
                index = end
    return hash


cdef Py_ssize_t end_of_digits(str text, Py_ssize_t index) except -1:
    while index < len(text) and "0" <= <Py_UCS4>text[index] <= "9":
        index += 1
    return index
