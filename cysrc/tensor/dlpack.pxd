# The DLPack 1.x binary interface.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t


cdef enum:
    DL_MAJOR = 1
    DL_MINOR = 0

cdef enum:  # devices whose memory the CPU can address
    DL_CPU = 1
    DL_CUDA_HOST = 3
    DL_ROCM_HOST = 11

cdef enum:  # type codes
    DL_INT = 0
    DL_UINT = 1
    DL_FLOAT = 2
    DL_BFLOAT = 4
    DL_COMPLEX = 5
    DL_BOOL = 6

cdef enum:  # flags
    DL_READ_ONLY = 1
    DL_IS_COPIED = 2


cdef struct DLDevice:
    int32_t type
    int32_t id


cdef struct DLDataType:
    uint8_t code
    uint8_t bits
    uint16_t lanes


cdef struct DLTensor:
    void* data
    DLDevice device
    int32_t ndim
    DLDataType dtype
    int64_t* shape
    int64_t* strides  # in elements
    uint64_t byte_offset


cdef struct DLManagedTensor:
    DLTensor tensor
    void* manager_ctx
    void (*deleter)(DLManagedTensor*) noexcept nogil


cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* manager_ctx
    void (*deleter)(DLManagedTensorVersioned*) noexcept nogil
    uint64_t flags
    DLTensor tensor
