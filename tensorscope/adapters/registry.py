"""Every adapter. To add one, write it beside these and list it here."""

from __future__ import annotations

from tensorscope.adapters.base.heap import HeapAdapter
from tensorscope.adapters.dask import DaskAdapter
from tensorscope.adapters.dlpack import DlpackAdapter
from tensorscope.adapters.ipython.heap import IPythonAdapter
from tensorscope.adapters.jax import JaxAdapter
from tensorscope.adapters.matplotlib import MatplotlibAdapter
from tensorscope.adapters.numpy.heap import NumpyAdapter
from tensorscope.adapters.pandas.heap import PandasAdapter
from tensorscope.adapters.pillow import PillowAdapter
from tensorscope.adapters.polars.heap import PolarsAdapter
from tensorscope.adapters.primitives import PrimitivesAdapter
from tensorscope.adapters.pyarrow import PyarrowAdapter
from tensorscope.adapters.sklearn import SklearnAdapter
from tensorscope.adapters.stdlib import StdlibAdapter
from tensorscope.adapters.torch import TorchAdapter
from tensorscope.adapters.xarray import XarrayAdapter

# Readers run in this order, so tensors are known before whatever may point to them.
ADAPTERS: tuple[type[HeapAdapter], ...] = (
    IPythonAdapter,
    StdlibAdapter,
    NumpyAdapter,
    TorchAdapter,
    PrimitivesAdapter,
    PandasAdapter,
    PyarrowAdapter,
    PolarsAdapter,
    JaxAdapter,
    PillowAdapter,
    SklearnAdapter,
    XarrayAdapter,
    MatplotlibAdapter,
    DaskAdapter,
    DlpackAdapter,
)
