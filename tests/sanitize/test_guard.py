"""Guard pages, on real extensions and libraries."""

import ctypes
import json
import mmap
import os
import platform
import threading
from pathlib import Path

import numpy as np
import pytest

import tensorscope as ts
from tensorscope import guard
from tensorscope.capture import tracking

CAN_STEP = platform.machine() == "x86_64"
needs_stepping = pytest.mark.skipif(not CAN_STEP, reason="a loop is measured only to the page here")


def kinds(report):
    return [finding.kind for finding in report.findings]


def mappings():
    return Path("/proc/self/maps").read_text().count("\n")


@pytest.mark.parametrize("count", [1, 3, 1000, 2048, 3_000_000])
def test_a_copy_sized_for_the_wrong_dtype(faulty, here, count):
    with guard() as report:
        weights, allocated = np.ones(count, np.float16), here()
        copied, line = faulty.copy_weights_buggy(weights), here()
    (finding,) = report.findings
    assert (finding.kind, finding.nbytes) == ("out-of-bounds-read", 2 * count)
    assert (finding.site.file, finding.site.line) == (__file__, line)
    for part in (
        f"`copy_weights_buggy` in faulty.so read {2 * count:,} B past the end",
        f"float16[{count}]",
        f"allocated in {__file__} line {allocated}",
        "2× its size, which suggests a dtype mix-up",
    ):
        assert part in finding.message
    assert copied[: 2 * count] == weights.tobytes()


@pytest.mark.parametrize("count", [2, 100, 4096, 100_001])
def test_a_write_one_byte_past_the_end(faulty, count):
    with guard() as report:
        faulty.fill_buggy(np.zeros(count, np.uint8), 7)
    (finding,) = report.findings
    assert finding.kind == "out-of-bounds-write"
    assert "`fill_buggy` in faulty.so wrote at least 1 B past the end" in finding.message
    assert f"uint8[{count}]" in finding.message
    assert "mix-up" not in finding.message


def test_the_fixed_functions_are_silent(faulty):
    with guard() as report:
        faulty.copy_weights_fixed(np.ones(1000, np.float16))
        faulty.fill_fixed(np.zeros(100, np.uint8), 7)
    assert report.findings == ()
    assert report.guarded_buffers >= 2
    assert f"No findings, with {report.guarded_buffers} buffers guarded" in str(report)
    assert "older than the block" in str(report)


@needs_stepping
@pytest.mark.parametrize("count", [40, 1000, 300_000])
@pytest.mark.parametrize(("dtype", "width"), [("int16", 4), ("int16", 8), ("int8", 8)])
def test_a_loop_over_the_wrong_dtype_blames_no_neighbour(awkward, count, dtype, width):
    with guard() as report:
        arrays = [np.ones(count, dtype) for _ in range(3)]
        awkward.sum_items(arrays[1].ctypes.data, count, width)
    (finding,) = report.findings
    assert f"covers {width // arrays[1].itemsize}× its size" in finding.message
    assert f"{dtype} taken for a type of {width} bytes" in finding.message


@needs_stepping
@pytest.mark.parametrize("read", [101, 150, 199, 201, 300])
def test_other_overruns_are_measured_and_suggest_nothing(awkward, read):
    with guard() as report:
        array = np.ones(100, np.int32)
        awkward.sum_items(array.ctypes.data, read, 4)
    (finding,) = report.findings
    assert f"at least {4 * (read - 101) + 1:,} B past the end" in finding.message
    assert "mix-up" not in finding.message


@pytest.mark.skipif(CAN_STEP, reason="a loop is measured to the element here")
@pytest.mark.parametrize("pages", [0, 2])
def test_without_stepping_a_loop_is_measured_to_the_page(awkward, pages):
    with guard() as report:
        arrays = [np.ones(10 * mmap.PAGESIZE, np.uint8) for _ in range(3)]
        awkward.sum_items(arrays[1].ctypes.data, (10 + pages) * mmap.PAGESIZE + 100, 1)
    (finding,) = report.findings
    assert f"at least {pages * mmap.PAGESIZE + 1:,} B past the end" in finding.message
    assert "mix-up" not in finding.message


@pytest.mark.parametrize("excess", [1, 100_000])
def test_each_line_is_reported_once_however_often_it_faults(awkward, here, excess):
    with guard() as report:
        array = np.ones(100_000, np.uint8)
        for _ in range(20):
            _, first = awkward.sum_items(array.ctypes.data, array.size + excess, 1), here()
        _, second = awkward.sum_items(array.ctypes.data, array.size + 1, 1), here()
    assert [finding.site.line for finding in report.findings] == [first, second]


@pytest.mark.parametrize(("count", "culprit"), [(4096, "`poke` in awkward.so"), (100, "Something")])
def test_a_write_before_the_start(awkward, count, culprit):
    with guard() as report:
        array = np.ones(count, np.uint8)
        awkward.poke(array.ctypes.data - 3)
    assert kinds(report) == ["out-of-bounds-write"]
    assert f"{culprit} wrote 3 B before the start" in report.findings[0].message


def test_a_copy_far_beyond_the_guard_spares_other_buffers():
    with guard() as report:
        arrays = [np.ones(100, np.uint8) for _ in range(50)]
        ctypes.memset(arrays[0].ctypes.data, 0, 101)  # through a pointer, so by a trap
        source = np.zeros(10**7, np.uint8)
        np.lib.stride_tricks.as_strided(arrays[0], source.shape)[:] = source
    assert set(kinds(report)) == {"out-of-bounds-write"}
    assert all(array.all() for array in arrays[1:])


def test_use_after_free_sees_the_old_contents(awkward, here):
    with guard() as report:
        array = np.full((5, 2), 3, np.int64)
        address = array.ctypes.data
        array, freed = None, here()
        others = [np.zeros(10) for _ in range(100)]
        assert awkward.sum_items(address, 10, 8) == 30
    (finding,) = report.findings
    assert (finding.kind, finding.nbytes, len(others)) == ("use-after-free", 80, 100)
    extent = "bytes 0 to 72" if CAN_STEP else "byte 0 of"
    assert f"`sum_items` in awkward.so read {extent}" in finding.message
    assert "int64[5, 2]" in finding.message
    assert f"freed in {__file__} line {freed}" in finding.message


def test_a_pointer_kept_across_a_resize(awkward):
    with guard() as report:
        array = np.arange(10)
        address = array.ctypes.data
        array.resize(20, refcheck=False)
        awkward.poke(address)
    assert kinds(report) == ["use-after-free"]
    assert array.tolist() == [*range(10), *[0] * 10]


def test_torch_tensors(torch, faulty, awkward):
    with guard() as report:
        weights = torch.ones(10, 101, dtype=torch.float16)
        faulty.copy_weights_buggy(weights.numpy())
        faulty.fill_buggy(torch.zeros(64, dtype=torch.uint8).numpy(), 1)
        faulty.fill_buggy(torch.zeros(65, dtype=torch.uint8).numpy(), 1)
        awkward.poke(torch.ones(5).data_ptr())
    read, *_ = report.findings
    assert "a torch buffer (float16[10, 101], 2,020 B" in read.message
    assert "mix-up" in read.message
    assert kinds(report) == ["out-of-bounds-read", *["out-of-bounds-write"] * 2, "use-after-free"]


def test_training_is_unchanged_and_silent(torch):
    def train():
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(3, 5, 3), torch.nn.Flatten(), torch.nn.Linear(5 * 7 * 7, 3)
        model = torch.nn.Sequential(*layers)
        model(torch.randn(7, 3, 9, 9)).square().sum().backward()
        return model[0].weight.grad

    with guard() as report:
        guarded = train()
    assert report.findings == ()
    assert report.guarded_buffers > 10
    torch.testing.assert_close(guarded, train())


def test_our_own_tensors(faulty, awkward):
    with guard() as report:
        weights = ts.Tensor.zeros((4, 25), "float16")
        faulty.copy_weights_buggy(weights)
        faulty.fill_buggy(ts.Tensor.zeros((64,), "uint8"), 1)
        awkward.poke(np.asarray(ts.Tensor.zeros((8,), "uint8")).ctypes.data)
    assert kinds(report) == ["out-of-bounds-read", "out-of-bounds-write", "use-after-free"]
    assert "a ts.Tensor buffer (float16[4, 25], 200 B" in report.findings[0].message
    assert np.asarray(weights).ctypes.data % 64 == 0


def test_the_over_read_in_scipys_median_filter():
    scipy = pytest.importorskip("scipy")
    if scipy.__version__ != "1.17.1":
        pytest.skip("the bug is known in SciPy 1.17.1")
    from scipy import ndimage

    with guard() as report:
        ndimage.median_filter(np.array([1.0, 2.0]), size=5, mode="reflect")
    (finding,) = report.findings
    assert (finding.kind, finding.nbytes) == ("out-of-bounds-read", 16)
    assert finding.message.startswith("`_rank_filter` in _rank_filter_1d")


def test_threads_fault_at_once_without_the_gil(awkward):
    def overrun():
        for _ in range(20):
            array = np.ones(50, np.int32)
            awkward.sum_items(array.ctypes.data, 100, 4)

    with guard() as report:
        threads = [threading.Thread(target=overrun) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert kinds(report) == ["out-of-bounds-read"]


def test_buffers_outlive_the_block_and_are_guarded_in_the_next(faulty):
    older = np.zeros(10, np.uint8)
    with guard() as first:
        kept, resized = np.arange(100, dtype=np.uint8), np.arange(10)
        older.resize(100, refcheck=False)
    faulty.fill_buggy(kept, 1)
    resized.resize(10**5, refcheck=False)
    assert (kept.sum(), resized.sum(), first.findings) == (100, 45, ())
    with guard() as second:
        faulty.fill_buggy(kept, 2)
    assert kinds(second) == ["out-of-bounds-write"]


def test_reused_slots_give_zeros():
    with guard():
        for size in [10] * 3000 + [10**7] * 40:
            array = np.zeros(size, np.uint8)
            assert not array[:: max(size // 100, 1)].any()
            array[:: max(size // 100, 1)] = 1


def test_an_impossible_allocation_still_raises():
    with guard(), pytest.raises(MemoryError):
        np.empty(2**50, np.uint8)


@pytest.mark.skipif("TENSORSCOPE_QEMU" in os.environ, reason="qemu makes up /proc/self/maps")
def test_guarding_stops_near_the_mapping_limit(faulty):
    limit, before = int(Path("/proc/sys/vm/max_map_count").read_text()), mappings()
    if limit > 200_000:
        pytest.skip("this system's limit takes too long to reach")
    with guard() as report:
        arrays = [np.empty(4) for _ in range(limit // 2 + 1000)]
        thread = threading.Thread(target=int)
        thread.start()
        thread.join()
        del arrays[::2]
        faulty.fill_buggy(np.zeros(8, np.uint8), 1)
    assert limit // 4 < report.guarded_buffers < limit // 2
    assert any("vm.max_map_count" in note for note in report.notes)
    assert kinds(report) == ["out-of-bounds-write"]
    assert mappings() < before + 50


def test_blocks_nest_and_survive_exceptions(faulty):
    with guard() as outer:
        faulty.copy_weights_buggy(np.ones(8, np.float16))
        with pytest.raises(ZeroDivisionError), guard() as inner:
            faulty.fill_buggy(np.zeros(8, np.uint8), 1) or 1 / 0
        faulty.fill_buggy(np.zeros(8, np.uint8), 1)
    assert kinds(inner) == ["out-of-bounds-write"]
    assert kinds(outer) == ["out-of-bounds-read", *["out-of-bounds-write"] * 2]
    data = json.loads(json.dumps(inner.to_dict()))
    assert (data["guarded_buffers"], len(data["findings"])) == (1, 1)


@pytest.mark.parametrize("ends_first", [0, 1])
@pytest.mark.parametrize("starts_first", [0, 1])
def test_tracking_and_guarding_in_any_order(faulty, starts_first, ends_first):
    tools, results = [ts.track(min_bytes=1000), guard()], {}
    for index in (starts_first, 1 - starts_first):
        results[index] = tools[index].__enter__()
    array = np.zeros(5000, np.uint8)
    faulty.fill_buggy(array, 1)
    assert array.ctypes.data in [block.address for block in tracking.live_blocks()]
    tools[ends_first].__exit__(None, None, None)
    del array
    tools[1 - ends_first].__exit__(None, None, None)
    assert kinds(results[1]) == ["out-of-bounds-write"]
    assert results[0].peak_bytes == 5000
    assert tracking.live_blocks() == []
