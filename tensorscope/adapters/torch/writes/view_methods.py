"""What a view method would give, learned from a tensor that has the same layout and no memory."""

from collections.abc import Mapping
from typing import Any

from tensorscope.adapters.base.samples import quietly
from tensorscope.adapters.base.strides import Layout
from tensorscope.adapters.torch.access import unobserved
from tensorscope.adapters.torch.views import layout_of
from tensorscope.adapters.torch.writes.tensor import names
from tensorscope.model.writes import Undecided

VIEW_METHODS = names(
    "view reshape ravel flatten unflatten t transpose swapaxes swapdims permute movedim moveaxis "
    "squeeze unsqueeze narrow select diagonal expand unfold contiguous "
    "float double half bfloat16 long int bool"
)


def view_by(
    name: str,
    arguments: tuple[object, ...],
    keywords: Mapping[str, object],
    layout: Layout,
    dtype: Any,
) -> Layout | None:
    """`layout` itself where the method gives the very tensor, and None where it gives a copy."""
    if not all(map(_is_size, (*arguments, *keywords.values()))) or "" in keywords:
        raise LookupError(name)
    strides = [stride // layout.itemsize for stride in layout.strides]
    with unobserved() as torch, quietly():
        sample = torch.empty_strided(layout.shape, strides, dtype=dtype, device="meta")
        try:
            result = getattr(sample, name)(*arguments, **keywords)
        except (RuntimeError, IndexError, TypeError, ValueError) as error:
            message = str(error).partition("\n")[0].partition(". ")[0]
            raise Undecided(f"`{name}` raises: {message}", "forbidden") from None
        if result is sample:
            return layout
        is_view = torch._C._storage_address(result) == torch._C._storage_address(sample)
        return layout_of(result, layout.address) if is_view else None


def _is_size(value: Any) -> bool:
    parts = value if type(value) is tuple or type(value) is list else [value]
    return all(type(part) is int for part in parts)
