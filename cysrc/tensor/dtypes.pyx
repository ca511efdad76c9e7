"""Element types, under the names that NumPy, the buffer protocol and DLPack each give them."""

cimport cython
from libc.string cimport strchr

from .dlpack cimport DL_BFLOAT, DL_BOOL, DL_COMPLEX, DL_FLOAT, DL_INT, DL_UINT

import sys

from .errors import WrongTypeError


cdef enum:  # kinds beyond DLPack's type codes
    LONG_DOUBLE = 256
    COMPLEX_LONG_DOUBLE
    UNKNOWN

cdef bytes OTHER_ORDER = b">" if sys.byteorder == "little" else b"<"
cdef bytes SWAPPED_MARKS = b">!" if sys.byteorder == "little" else b"<"

cdef dict by_name = {}
cdef dict by_key = {}
cdef list by_letter = [None] * 256  # a short cut for the commonest formats


@cython.final
@cython.no_gc
cdef class DType:
    """An element type. Users meet only bfloat16, which equals its name and ml_dtypes' type."""

    def __init__(self):
        raise WrongTypeError("DType has no constructor: pass a name such as 'float32' instead")

    def __eq__(self, other):
        try:
            return self is as_dtype(other)
        except WrongTypeError:
            return NotImplemented

    def __hash__(self):
        return hash(self.name)

    def __reduce__(self):
        return _dtype_named, (self.name,)

    def __repr__(self):
        return self.name

    cdef object for_users(self):
        """NumPy's own object wherever it has one, since other libraries accept nothing else."""
        if self.format is None:
            return self
        import numpy

        return numpy.dtype(self.name)


def _dtype_named(name):
    return as_dtype(name)


cdef DType as_dtype(object description):
    """Accepts a DType, a name, or anything that `numpy.dtype` does."""
    if type(description) is DType:
        description = (<DType>description).name
    if type(description) is str and description in by_name:
        return by_name[description]
    if description is None:
        raise WrongTypeError("None is not a dtype")

    import numpy

    try:
        dtype = numpy.dtype(description)
    except (TypeError, ValueError, SyntaxError):
        raise WrongTypeError(
            f"{description!r} is not a dtype of NumPy's: pass a name such as 'float32'"
        ) from None
    if dtype.char in "gG" and dtype.isnative:
        return by_name["longdouble" if dtype.char == "g" else "clongdouble"]
    name = dtype.name if dtype.isnative else dtype.str
    if name not in by_name:
        raise WrongTypeError(f"a Tensor holds plain numbers, so its dtype cannot be {dtype}")
    return by_name[name]


cdef DType dtype_of_format(const char* format, Py_ssize_t itemsize):
    """The size comes from `itemsize`, since a letter's size depends on the platform."""
    if format[0] != 0 and format[1] == 0:
        usual = by_letter[<unsigned char>format[0]]
        if usual is not None and (<DType>usual).itemsize == itemsize:
            return usual

    cdef const char* letters = format
    cdef bint swapped = False
    if is_one_of(letters[0], "@=<>!^"):
        swapped = itemsize > 1 and is_one_of(letters[0], SWAPPED_MARKS)
        letters += 1
    dtype = by_key.get(key(kind_of(letters), itemsize, swapped))
    if dtype is None:
        raise WrongTypeError(
            f"a Tensor holds plain numbers, not items of format {format.decode('latin-1')!r}"
        )
    return dtype


cdef DType dtype_of_dlpack(DLDataType dlpack):
    dtype = by_key.get(key(dlpack.code, dlpack.bits // 8, False))
    if dtype is None or dlpack.bits % 8 or dlpack.lanes != 1:
        raise WrongTypeError(
            f"a Tensor cannot hold DLPack's type {dlpack.code} "
            f"with {dlpack.lanes} lanes of {dlpack.bits} bits"
        )
    return dtype


cdef int kind_of(const char* letters) noexcept:
    if letters[0] == b"Z" and is_one_of(letters[1], "fdg") and letters[2] == 0:
        return COMPLEX_LONG_DOUBLE if letters[1] == b"g" else DL_COMPLEX
    if letters[0] == 0 or letters[1] != 0:
        return UNKNOWN
    if is_one_of(letters[0], "bhilqn"):
        return DL_INT
    if is_one_of(letters[0], "BHILQNc"):
        return DL_UINT
    if is_one_of(letters[0], "efd"):
        return DL_FLOAT
    if letters[0] == b"g":
        return LONG_DOUBLE
    return DL_BOOL if letters[0] == b"?" else UNKNOWN


cdef inline bint is_one_of(char letter, const char* letters) noexcept:
    return letter != 0 and strchr(letters, letter) != NULL


cdef inline size_t key(int kind, size_t itemsize, bint swapped) noexcept:
    return itemsize << 10 | kind << 1 | swapped


cdef DType define(str name, int kind, Py_ssize_t itemsize, bytes format, bint swapped=False):
    cdef DType dtype = DType.__new__(DType)
    dtype.name = name
    dtype.itemsize = itemsize
    dtype.alignment = itemsize // 2 if kind in (DL_COMPLEX, COMPLEX_LONG_DOUBLE) else itemsize
    dtype.format = format
    if kind < LONG_DOUBLE and not swapped:
        dtype.dlpack = DLDataType(kind, itemsize * 8, 1)
    by_name[name] = by_key[key(kind, itemsize, swapped)] = dtype
    if format is not None and len(format) == 1:
        by_letter[format[0]] = dtype
    return dtype


cdef int define_family(str family, int kind, dict formats) except -1:
    for itemsize, format in formats.items():
        # NumPy's int64 is a C long wherever that has 64 bits.
        native = format.replace(b"q", b"l").replace(b"Q", b"L") if sizeof(long) == 8 else format
        define(f"{family}{itemsize * 8}", kind, itemsize, native)
        if itemsize > 1:
            name = f"{OTHER_ORDER.decode()}{family[0]}{itemsize}"
            define(name, kind, itemsize, OTHER_ORDER + format, swapped=True)
    return 0


define_family("int", DL_INT, {1: b"b", 2: b"h", 4: b"i", 8: b"q"})
define_family("uint", DL_UINT, {1: b"B", 2: b"H", 4: b"I", 8: b"Q"})
define_family("float", DL_FLOAT, {2: b"e", 4: b"f", 8: b"d"})
define_family("complex", DL_COMPLEX, {8: b"Zf", 16: b"Zd"})
define("bool", DL_BOOL, 1, b"?")
define("bfloat16", DL_BFLOAT, 2, None)
define("longdouble", LONG_DOUBLE, sizeof(long double), b"g")
define("clongdouble", COMPLEX_LONG_DOUBLE, 2 * sizeof(long double), b"Zg")
