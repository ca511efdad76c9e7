# What other extensions may cimport. It is source-compatible only: recompile for each release.

from tensorscope._native.tensor.buffer cimport Buffer
from tensorscope._native.tensor.refcount cimport RefCounted, decref, incref, try_decref, try_incref
from tensorscope._native.tensor.tensor cimport Tensor
