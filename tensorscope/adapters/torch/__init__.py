"""PyTorch: tensors, their storages, the autograd graph, and the objects of a training loop."""

from tensorscope.adapters.torch.heap import TorchAdapter

__all__ = ["TorchAdapter"]
