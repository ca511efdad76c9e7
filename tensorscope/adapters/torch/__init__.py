"""PyTorch: tensors, their storages, the autograd graph, and the objects of a training loop."""

from tensorscope.adapters.base.library import Library
from tensorscope.adapters.torch import allocator
from tensorscope.adapters.torch.following.operations import follow
from tensorscope.adapters.torch.heap import TorchAdapter
from tensorscope.adapters.torch.writes import functions

LIBRARY = Library(
    "torch",
    "torch.optim",
    heap=TorchAdapter,
    allocator=allocator.ALLOCATOR,
    writes=functions.RULES,
    understood=("torch",),
    opaque=("torch.Script", "torch._C.Script"),
    follow=follow,
)
