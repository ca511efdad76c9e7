"""Real libraries' objects whose memory is native, each of 40 to 120 MB."""

BUILDERS = {}


def builder(function):
    BUILDERS[function.__name__] = function
    return function


def floats(*shape):
    import numpy as np

    return np.random.default_rng(0).random(shape, dtype=np.float32)


@builder
def xgb_dmatrix():
    """A ctypes handle to a few large C++ vectors."""
    import xgboost

    return xgboost.DMatrix(floats(250_000, 50), nthread=2)


@builder
def xgb_booster():
    """A ctypes handle to 40 trees with about a leaf for each row."""
    import numpy as np
    import xgboost

    x = np.arange(32_768, dtype=np.float32)
    data = xgboost.DMatrix(x[:, None], label=x, nthread=1)
    options = {"tree_method": "exact", "max_depth": 16, "eta": 0.01, "lambda": 0, "nthread": 1}
    return xgboost.train(options, data, 40)


@builder
def lgb_dataset():
    """A ctypes handle to one aligned vector of bins for each feature."""
    import lightgbm

    options = {"verbose": -1, "max_bin": 300, "bin_construct_sample_cnt": 2000, "num_threads": 2}
    return lightgbm.Dataset(floats(300_000, 100), params=options).construct()


@builder
def faiss_flat():
    """SWIG, with one large vector."""
    import faiss

    index = faiss.IndexFlatL2(128)
    index.add(floats(200_000, 128))
    return index


@builder
def faiss_ivf():
    """SWIG, with hundreds of vectors that were grown by OpenMP threads."""
    import faiss

    index = faiss.index_factory(64, "IVF256,Flat")
    index.cp.niter = 2
    index.train(floats(10_000, 64))
    index.add(floats(250_000, 64))
    return index


@builder
def hf_tokenizer():
    """PyO3, with two Rust hash maps and over a million small strings."""
    from tokenizers import Tokenizer, models

    vocabulary = {f"token{i}": i for i in range(600_000)}
    return Tokenizer(models.WordLevel(vocabulary, unk_token="token0"))


@builder
def ort_session():
    """pybind11, with a thread pool. The model, 24 MatMuls, is written without the onnx package."""
    import tempfile

    import onnxruntime

    def varint(n):
        return bytes([n & 127 | 128]) + varint(n >> 7) if n > 127 else bytes([n])

    def field(number, value):
        if isinstance(value, int):
            return varint(number << 3) + varint(value)
        value = value.encode() if isinstance(value, str) else value
        return varint(number << 3 | 2) + varint(len(value)) + value

    def port(name):
        shape = field(1, field(1, 1)) + field(1, field(1, 1024))
        return field(1, name) + field(2, field(1, field(1, 1) + field(2, shape)))

    parts = [field(2, "g"), field(11, port("x0")), field(12, port("x24"))]
    for i, weight in enumerate(floats(24, 1024, 1024)):
        node = field(1, f"x{i}") + field(1, f"w{i}") + field(2, f"x{i + 1}") + field(4, "MatMul")
        tensor = field(1, 1024) * 2 + field(2, 1) + field(8, f"w{i}") + field(9, weight.tobytes())
        parts += [field(1, node), field(5, tensor)]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 2
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(field(1, 8) + field(8, field(2, 13)) + field(7, b"".join(parts)))
        file.flush()
        session = onnxruntime.InferenceSession(file.name, options, ["CPUExecutionProvider"])
    session.run(None, {"x0": floats(1, 1024)})
    return session


@builder
def duckdb_table():
    """pybind11, with worker threads, and blocks from DuckDB's own jemalloc."""
    import duckdb

    connection = duckdb.connect(config={"threads": 2})
    connection.execute("create table t as select hash(i) a, random() b from range(6000000) r(i)")
    return connection


@builder
def superlu():
    """A C extension type. Much of what it allocates is never touched."""
    from scipy import sparse
    from scipy.sparse.linalg import splu

    line = sparse.diags([-1.0, 2.0, -1.0], [-1, 0, 1], shape=(300, 300))
    return splu(sparse.kronsum(line, line).tocsc())


@builder
def sqlite_memory():
    """A standard library type over 25,000 pages in a hash table."""
    import sqlite3

    connection = sqlite3.connect(":memory:")
    connection.execute(
        "create table t as with recursive r(i) as (select 1 union all select i + 1 from r"
        " where i < 100000) select i, randomblob(1000) from r"
    )
    return connection


@builder
def ckdtree():
    """Cython, with a C++ vector of nodes beside NumPy arrays."""
    from scipy.spatial import cKDTree

    return cKDTree(floats(700_000, 2), leafsize=1, balanced_tree=False)


@builder
def hnsw_index():
    """pybind11, with one large block and many small ones."""
    import hnswlib

    index = hnswlib.Index("l2", 256)
    index.init_index(60_000, M=4, ef_construction=4)
    index.add_items(floats(60_000, 256), num_threads=1)
    return index


@builder
def lxml_tree():
    """Cython, with a linked list of 150,000 nodes in C."""
    from lxml import etree

    return etree.fromstring(b"<r>" + b'<a x="1">some text that is long</a>' * 150_000 + b"</r>")


@builder
def shapely_lines():
    """20,000 objects of a C extension type, each over a small C++ one."""
    import shapely

    return shapely.linestrings(floats(20_000, 120, 2))


@builder
def polars_lazy():
    """PyO3, with everything in Polars' own jemalloc."""
    import polars as pl

    return pl.select(a=pl.int_range(10_000_000)).lazy()
