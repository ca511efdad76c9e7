"""Each library's objects, made from an array or by themselves, hold exactly their buffer."""

import gc
import re
import subprocess
import sys

import psutil
import pytest
from looking import holders_of, only_buffer

import tensorscope as ts

COUNT = 154_324
SIZE = 8 * COUNT
IMPORTS = {
    "pd": "pandas",
    "pa": "pyarrow",
    "pl": "polars",
    "jax": "jax",
    "xr": "xarray",
    "sparse": "scipy.sparse",
    "spatial": "scipy.spatial",
    "neighbors": "sklearn.neighbors",
    "Image": "PIL.Image",
    "torch": "torch",
}


@pytest.fixture
def build(run):
    def build(source):
        namespace = run(f"import numpy as np\nN = {COUNT}\ndata = np.arange(N, dtype=float)")
        for alias, module in IMPORTS.items():
            if f"{alias}." in source:
                namespace[alias] = pytest.importorskip(module)
        run(source)
        gc.collect()
        return namespace

    return build


VIEWS = [
    "x = pd.Series(data, copy=False)",
    "x = pd.Index(data, copy=False)",
    "x = pd.DataFrame(data.reshape(-1, 2), copy=False)[0]",
    "x = pd.Series(data.view('M8[ns]'), copy=False)",
    "x = pd.Series(pd.arrays.FloatingArray(data, data < 0), copy=False)",
    "x = pd.Series(pd.arrays.ArrowExtensionArray(pa.array(data)), copy=False)",
    "x = pa.array(data[:5])",
    "x = pa.table({'a': data}).slice(0, 1)",
    "x = pa.record_batch({'a': data})",
    "x = pa.py_buffer(data).slice(8, 8)",
    "x = pa.py_buffer(memoryview(data)[:2])",
    "x = pa.DictionaryArray.from_arrays([0], pa.array(data))",
    "x = pa.ListArray.from_arrays([0, 1], pa.DictionaryArray.from_arrays([0], pa.array(data)))",
    "x = pa.array(data).to_numpy()[:2]",
    "x = pl.Series(data)[:3]",
    "x = xr.DataArray(data)[:3]",
    "x = xr.Dataset({'a': ('t', data)})",
    "x = sparse.csr_array((data, np.zeros(N, 'i4'), np.array([0, N], 'i4')))",
    "x = spatial.KDTree(data.reshape(-1, 2), leafsize=N)",
    "x = neighbors.BallTree(data.reshape(-1, 2), leaf_size=N)",
    "x = Image.fromarray(data.view('u1').reshape(8, -1))",
    "x = Image.fromarray(data.view('u1').reshape(2, -1, 4))",
]


@pytest.mark.parametrize(
    "source",
    [
        *VIEWS,
        "x = torch.from_dlpack(pa.array(data))",
        "x = data.__dlpack__(); other = pa.nulls(9, 'f8').to_numpy(False)",
        "x = pl.Series(data)",
        "x = pl.DataFrame({'a': data})",
    ],
)
def test_an_array_that_a_library_shares_has_two_holders(build, source):
    assert holders_of(build(source), SIZE) == ["data", "x"]


@pytest.mark.parametrize("source", VIEWS)
def test_an_array_that_only_a_library_has_is_found_whole(build, source):
    snapshot, buffer = only_buffer(build(f"{source}\ndel data"), SIZE)
    assert (buffer.holders, buffer.exact) == ((ts.Holder("variable", "x"),), True)
    assert snapshot.variables["x"].freed_bytes >= SIZE


@pytest.mark.parametrize(
    ("source", "library"),
    [
        ("x = pa.repeat(1.5, N); y = x.slice(5, 1)", "pyarrow"),
        ("x = pa.repeat(1.5, N); y = x.to_numpy()[:1]", "pyarrow"),
        ("x = pa.nulls(N, 'f8').to_numpy(False); y = pa.array(x[:1])", "pyarrow"),
        ("x = pl.int_range(N, eager=True); y = x.head(1).to_frame()", "polars"),
        ("x = pl.int_range(N, eager=True); y = x.to_arrow()", "polars"),
        ("x = jax.numpy.ones(2 * N).block_until_ready(); y = np.asarray(x)[:1]", "jax"),
        ("x = jax.numpy.ones(2 * N).block_until_ready(); y = torch.from_dlpack(x)", "jax"),
        ("x = y = Image.new('RGB', (N, 2))", "PIL"),
    ],
)
def test_a_librarys_own_memory_counts_once(build, source, library):
    snapshot, buffer = only_buffer(build(f"del data\n{source}"), SIZE)
    assert [holder.name for holder in buffer.holders] == ["x", "y"]
    assert snapshot.freed_by("x", "y") >= SIZE > snapshot.freed_by("x")
    assert buffer.library in (library, "pyarrow", "torch")


def test_strings_count_as_objects_or_as_arrow_buffers(build):
    snapshot = ts.snapshot(
        build("""
            words = [f"word {i:020}" for i in range(50_000)]
            objects = pd.Series(words, dtype=object)
            arrow = pd.Series(words, dtype=pd.ArrowDtype(pa.string()))
            del words
        """)
    )
    objects, arrow = snapshot.variables["objects"], snapshot.variables["arrow"]
    assert objects.freed_bytes == 8 * 50_000
    assert objects.object_bytes > 50_000 * 60
    assert arrow.freed_bytes == pytest.approx(50_000 * (25 + 4), rel=0.01)


def test_an_indexs_hash_table_counts(build):
    namespace = build("x = pd.Index(data[::-1] * 7 % N)")
    before = ts.snapshot(namespace).variables["x"].freed_bytes
    namespace["x"].get_loc(7.0)
    assert ts.snapshot(namespace).variables["x"].freed_bytes > before + SIZE


def test_looking_leaves_polars_as_it_was(build):
    namespace = build("""
        chunked = pl.concat([pl.DataFrame({"a": data})] * 2, rechunk=False)
        constant = pl.select(a=pl.zeros(50_000_000, pl.Boolean).is_null()).with_columns(b=1.5)
        odd = pl.DataFrame({"c": pl.Series(["a"], dtype=pl.Categorical), "o": [object()]})
    """)
    resident = psutil.Process().memory_info().rss
    snapshot = ts.snapshot(namespace)
    assert psutil.Process().memory_info().rss - resident < 100_000_000
    assert namespace["chunked"].n_chunks() == 2
    assert (snapshot.variables["chunked"].held_bytes, snapshot.notes) == (SIZE, ())
    assert not snapshot.variables["constant"].exact
    assert "at least" in str(snapshot.why("constant"))


def test_an_arrow_extension_types_methods_do_not_run(build):
    namespace = build("""
        calls = []
        class Unit(pa.ExtensionType):
            def __init__(self): super().__init__(pa.float64(), "test.unit")
            def __arrow_ext_serialize__(self): return b""
            @classmethod
            def __arrow_ext_deserialize__(cls, *_): return calls.append(1) or Unit()
            def __arrow_ext_class__(self): return calls.append(1) or pa.ExtensionArray
        x = pa.table({"a": pa.ExtensionArray.from_storage(Unit(), pa.array(data))})
        calls.clear()
    """)
    assert holders_of(namespace, SIZE) == ["data", "x"]
    assert namespace["calls"] == []


def test_a_donated_jax_array_holds_nothing(build):
    snapshot = ts.snapshot(
        build("""
            donated = jax.numpy.ones(1000)
            result = jax.jit(lambda a: a + 1, donate_argnums=0)(donated).block_until_ready()
        """)
    )
    assert [snapshot.variables[name].held_bytes for name in ("donated", "result")] == [0, 4000]


def test_a_sharded_jax_array_counts_each_shard():
    pytest.importorskip("jax")
    source = """if True:
        import jax, tensorscope as ts
        jax.config.update("jax_num_cpu_devices", 4)
        mesh = jax.make_mesh((4,), ("a",))
        def put(*spec):
            array = jax.device_put(jax.numpy.ones(4000), jax.NamedSharding(mesh, jax.P(*spec)))
            return (array + 1).block_until_ready()
        split, copied = put("a"), put()
        snapshot = ts.snapshot()
        print(*(snapshot.variables[n].freed_bytes for n in ("split", "copied")), snapshot.notes)
    """
    done = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True)
    assert done.stdout == "16000 64000 ()\n", done.stderr


def test_a_forest_has_the_size_of_its_nodes_and_values(run):
    namespace = run("")
    namespace["ensemble"] = pytest.importorskip("sklearn.ensemble")
    run("""
        import numpy as np
        random = np.random.default_rng(0)
        forest = ensemble.RandomForestClassifier(3, random_state=0)
        forest.fit(random.random((2000, 2)), random.integers(20, size=2000))
        states = [tree.tree_.__getstate__() for tree in forest.estimators_]
        size = sum(state["nodes"].nbytes + state["values"].nbytes for state in states)
        del states
    """)
    assert ts.snapshot(namespace).freed_by("forest") == pytest.approx(namespace["size"], rel=0.002)
    run("values = forest.estimators_[0].tree_.value; del forest")
    assert ts.snapshot(namespace).freed_by("values") == pytest.approx(namespace["size"] / 3, 0.1)


def test_a_frame_names_its_columns_and_its_python_objects(build):
    namespace = build("""
        x = pd.DataFrame({"price": data})
        x["words"] = [[str(index)] for index in range(N)]
        del data
    """)
    answer = ts.why("x['words']", namespace=namespace)
    assert "in column 'words'" in answer.paths[0].description
    assert re.search(r"It also holds \d\d\.?\d? MB of Python objects", str(answer))


def test_naming_columns_runs_none_of_the_users_code(build):
    namespace = build("""
        calls = []
        class Labels(pd.arrays.IntegerArray):
            def __getitem__(self, key):
                calls.append(key)
                return super().__getitem__(key)
        labels = Labels(np.arange(2), np.zeros(2, bool))
        x = pd.DataFrame(data.reshape(-1, 2), columns=pd.Index(labels))
        calls.clear()
    """)
    assert ts.snapshot(namespace).notes == ()
    assert namespace["calls"] == []


@pytest.mark.parametrize(
    "source",
    [
        "x = pl.int_range(N, eager=True).to_frame(); y = x.lazy().head()",
        "x = pa.table({'a': pa.repeat(1.5, N)}); y = x.to_reader()",
        "import pyarrow.dataset; x = pa.table({'a': pa.repeat(1.5, N)}); y = pa.dataset.dataset(x)",
    ],
)
def test_an_owner_that_cannot_be_read_gets_a_note_and_leaves_writes_provable(build, source):
    namespace = build(source)
    (note,) = ts.snapshot(namespace).notes
    assert "may free less than is stated" in note
    assert ts.inplace("data += 1", namespace=namespace).verdict == "safe"


def test_a_ctypes_array_at_an_arrays_address_sees_a_write(build):
    namespace = build("import ctypes; x = (ctypes.c_double * 2).from_address(data.ctypes.data)")
    assert ts.inplace("data[2] = 7", namespace=namespace).verdict == "safe"
    (affected,) = ts.inplace("data[1] = 7", namespace=namespace).affected
    namespace["data"][1] = 7
    assert (affected.expression, namespace["x"][1]) == ("x", 7)
