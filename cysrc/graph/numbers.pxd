from tensorscope._native.column cimport Contents


cdef object export(Contents contents)
