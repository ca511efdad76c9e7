"""How each library allocates. Nothing here imports a library that the user has not.

NumPy's and torch's CPU allocators can be hooked. JAX and CUDA keep their own records, to be read.
"""

from tensorscope.adapters.allocators import cuda, jax, numpy, torch
from tensorscope.adapters.allocators.protocol import HookedAllocator, RecordedAllocator

HOOKED: tuple[HookedAllocator, ...] = (numpy, torch)
RECORDED: tuple[RecordedAllocator, ...] = (jax, cuda)
