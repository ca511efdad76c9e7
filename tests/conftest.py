import gc
import sys
import textwrap

import pytest
from kernels import Kernel


def pytest_collection_finish():
    """Keeps collections quick, by leaving out the libraries that the tests have imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _forget_last_failure():
    """pytest stores a failed test's frames, and the next test's snapshot would find its arrays."""
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)


@pytest.fixture
def run():
    """Runs source in one namespace, as a notebook would, and returns that namespace."""
    namespace = {"__name__": "notebook"}

    def run(source=""):
        exec(textwrap.dedent(source), namespace)
        return namespace

    yield run
    namespace.clear()
    gc.collect()


@pytest.fixture(scope="module")
def _module_kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def notebook(_module_kernel):
    """A real kernel with the extension loaded, no variables, and nothing for %free to free."""
    _module_kernel.run("%load_ext tensorscope\n%free all\n%reset -f\nimport numpy as np")
    return _module_kernel
