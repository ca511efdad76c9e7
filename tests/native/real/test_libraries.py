"""Real libraries, alone and together. `make test-native-libraries` installs and runs them."""

import random
from pathlib import Path

import pytest
from looking import MB
from native.real.objects import BUILDERS

pytestmark = pytest.mark.slow

COMPARE = f"""
sys.path.append({str(Path(__file__).parent)!r})
import time
from objects import BUILDERS
def compare(names):
    namespace = {{name: BUILDERS[name]() for name in names}}
    gc.collect()
    snapshot, freed = ts.snapshot(namespace), {{}}
    stated = {{name: v.native_bytes + v.freed_bytes for name, v in snapshot.variables.items()}}
    ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD := -1, 0)  # or threads' heaps keep their free tops
    for name in names:
        before = in_use(); del namespace[name]; gc.collect(); time.sleep(1.5 * ("polars" in name))
        freed[name] = before - in_use()
    say(stated, freed, snapshot.breakdown["unknown"] / snapshot.resident_bytes)
def in_use():
    nbytes, rollup = resident(), open("/proc/self/smaps_rollup").read()
    return nbytes - 1024 * int(rollup.partition("LazyFree:")[2].split()[0])
"""


def check(stated, freed, unknown):
    print(*(f"{name} {stated[name] / MB:.1f}/{freed[name] / MB:.1f}" for name in freed), unknown)
    assert stated == pytest.approx(freed, rel=0.1)
    assert unknown < 0.05


@pytest.mark.parametrize("name", BUILDERS)
def test_alone(said, name):
    check(*said(f"{COMPARE}compare([{name!r}])"))


@pytest.mark.parametrize("seed", range(6))
def test_together_in_an_aged_process_with_torch_at_work(said, seed):
    chosen = random.Random(seed)
    source = f"""
import pandas, torch
def train(layer=torch.nn.Linear(100, 100)):
    while True: layer(torch.ones(100, 100)).sum().backward(); time.sleep(0.01)
for _ in range(2): threading.Thread(target=train, daemon=True).start()
for name in {chosen.sample([*BUILDERS], 3)}: BUILDERS[name]()
compare({chosen.sample([*BUILDERS], 8)}); sys.stdout.flush(); os._exit(0)
"""
    check(*said(COMPARE + source))


def test_twenty_healthy_steps_have_no_leak(said):
    (reports,) = said("""
        import duckdb, faiss, lightgbm, pandas as pd, polars as pl, pyarrow as pa, sqlite3, torch
        import scipy.spatial, scipy.sparse.linalg, shapely, tokenizers, ujson, xgboost
        from lxml import etree
        from sklearn.ensemble import RandomForestRegressor
        x = np.random.rand(5000, 16).astype("f4")
        y, frame = x[:, 0].copy(), pd.DataFrame(x).add_prefix("c")
        booster = xgboost.train({}, xgboost.DMatrix(x, y), 3)
        index = faiss.IndexFlatL2(16); index.add(x)
        duck, lite = duckdb.connect(), sqlite3.connect(":memory:")
        words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
        model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Linear(64, 1))
        adam, conv = torch.optim.Adam(model.parameters()), torch.nn.Conv2d(3, 8, 3)
        steps = [
            lambda: xgboost.DMatrix(x, y),
            lambda: xgboost.train({}, xgboost.DMatrix(x, y), 3),
            lambda: booster.inplace_predict(x),
            lambda: lightgbm.train({"verbose": -1}, lightgbm.Dataset(x, y), 3),
            lambda: index.search(x[:100], 5),
            lambda: faiss.IndexFlatL2(16).add(x),
            lambda: duck.execute("select sum(i) from range(1000000) r(i)").fetchall(),
            lambda: lite.execute("select randomblob(1000000)").fetchall(),
            lambda: tokenizers.Tokenizer.from_str(words.to_str()),
            lambda: (adam.zero_grad(), model(torch.from_numpy(x)).sum().backward(), adam.step()),
            lambda: conv(torch.ones(8, 3, 64, 64)).sum().backward(),
            lambda: frame.groupby(frame.c0 > 0.5).mean(),
            lambda: pa.Table.from_pandas(frame).sort_by("c1"),
            lambda: pl.from_numpy(x).sort("column_0"),
            lambda: scipy.spatial.cKDTree(x).query(x[:10]),
            lambda: scipy.sparse.linalg.splu(scipy.sparse.identity(10_000, format="csc")),
            lambda: RandomForestRegressor(2, max_depth=4).fit(x, y),
            lambda: shapely.points(x[:, :2]),
            lambda: etree.fromstring(b"<r>" + b"<a/>" * 10_000 + b"</r>"),
            lambda: ujson.dumps(x[:100].tolist()),
        ]
        say([ts.leaks(step, repeat=3) for step in steps])
    """)
    assert {
        index: text for index, text in enumerate(reports) if not text.startswith("No leak")
    } == {}
