# For buffers that tensorscope allocates itself. Any thread may call these, with or without the
# GIL. While tracking is off, each costs one load and one comparison.

# Call after the memory is obtained.
cdef void record_allocation(void* data, size_t nbytes) noexcept nogil

# Call before the memory is given back. An address that was never recorded is ignored.
cdef void record_free(void* data) noexcept nogil

# The address of `live_lines` in live_blocks.hpp. Its type is C++, and this file is for C too.
cdef void* live_lines_function() noexcept
