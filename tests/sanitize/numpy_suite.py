"""Runs part of NumPy's own test suite under guard. Any finding or failed test fails the run.

python tests/sanitize/numpy_suite.py [MODULE ...]
"""

import os
import sys
import tempfile

import numpy as np
import pytest

from tensorscope import guard

CORE = "numpy._core" if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else "numpy.core"
CORE_TESTS = (
    *("multiarray", "numeric", "umath", "ufunc", "indexing", "einsum", "nditer", "shape_base"),
    *("datetime", "records", "strings", "item_selection", "regression"),
)
MODULES = (
    *(f"{CORE}.tests.test_{name}" for name in CORE_TESTS),
    *(f"numpy.lib.tests.test_{name}" for name in ("function_base", "arraysetops", "io")),
    *("numpy.linalg", "numpy.fft", "numpy.polynomial", "numpy.ma.tests.test_core"),
)
# These slice an array to misalign it, counting on its start being a multiple of 16. Under guard it
# is its end that is aligned. They still run, and a finding in them still counts.
ASSUME_ALIGNMENT = (
    "test_no_dgemv",
    "test_uintalignment_and_alignment",
    "test_count_nonzero_non_aligned_array",
    "test_iter_nbo_align_contig",
)


class GuardEachFile:
    def __init__(self):
        self.reports = {}

    def pytest_collection_modifyitems(self, items):
        for item in items:
            if item.originalname in ASSUME_ALIGNMENT:
                item.add_marker(pytest.mark.xfail(raises=AssertionError, reason="alignment"))

    @pytest.fixture(autouse=True, scope="module")
    def _guarded(self, request):
        with guard() as self.reports[request.module.__name__]:
            yield


def main(modules):
    plugin = GuardEachFile()
    options = ["-q", "-m", "not slow", "-p", "no:cacheprovider", "--disable-warnings"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # away from this project's settings for pytest
        status = pytest.main([*options, "--pyargs", *modules], [plugin])
    reports = plugin.reports
    for module, report in reports.items():
        if report.findings or len(report.notes) > 1:
            print(f"\n{module}: {report}")
    findings = sum(len(report.findings) for report in reports.values())
    guarded = sum(report.guarded_buffers for report in reports.values())
    print(f"NumPy {np.__version__}: {guarded:,} buffers guarded, {findings} findings")
    return int(status) or int(findings > 0 or guarded == 0)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES))
