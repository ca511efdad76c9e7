"""xarray. The walk finds its arrays without help; this only keeps advice out of its insides."""

from __future__ import annotations

import sys
from collections.abc import Mapping

from tensorscope.adapters.protocol import Adapter, Describer
from tensorscope.adapters.stored import type_name
from tensorscope.model.graph import Kind, Role


class XarrayAdapter(Adapter):
    library = "xarray"
    module = "xarray.core.dataset"

    def describers(self) -> Mapping[type, Describer]:
        xarray = sys.modules["xarray"]
        return dict.fromkeys((xarray.Dataset, xarray.DataArray), _describe)


def _describe(labelled: object) -> Kind:
    return Kind(type_name(type(labelled)), Role.STORE, copy=".copy(deep=True)")
