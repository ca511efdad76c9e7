"""How each library allocates. Nothing here imports a library that the user has not.

NumPy's and torch's CPU allocators can be hooked. JAX and CUDA keep their own records, to be read.
"""

from tensorscope.adapters import jax
from tensorscope.adapters.base.allocator import HookedAllocator, RecordedAllocator
from tensorscope.adapters.numpy import allocator as numpy
from tensorscope.adapters.torch import allocator as torch
from tensorscope.adapters.torch import cuda

HOOKED: tuple[HookedAllocator, ...] = (numpy, torch)
RECORDED: tuple[RecordedAllocator, ...] = (jax, cuda)
