import gc
import inspect
import os
import re
import signal
import sys
import tempfile
import textwrap

import pytest

# Patterns for the source of a test that imports a library, from the lightest to the heaviest.
_LIBRARIES = (
    r"\bpl\.|polars",
    r"\bpa\.|pyarrow",
    r"\bsparse\.|scipy",
    r"\bpd\.|pandas",
    r"torch",
    r"\bxr\.|xarray|sklearn|neighbors|matplotlib",
    r"\bjnp\.|jax",
)
_frozen_modules = set()


def pytest_configure(config):
    """A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("CFLAGS", "-O0 -g0")  # for %%cython cells, which compile in half the time
    records = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)  # of the kernels we kill
    config.add_cleanup(records.cleanup)
    os.environ["TENSORSCOPE_RECORDS"] = records.name


def pytest_collection_modifyitems(items):
    """A snapshot walks all that has been imported, so each file's light tests run first."""
    files = list(dict.fromkeys(item.path for item in items))
    items.sort(key=lambda item: (files.index(item.path), _weight(item)))


def _weight(item):
    if not {"run", "notebook"} & {*item.fixturenames}:
        return 0
    source = inspect.getsource(item.function) + str(getattr(item, "callspec", ""))
    return max(rank * bool(re.search(name, source)) for rank, name in enumerate(_LIBRARIES, 1))


def pytest_runtest_setup():
    """Keeps collections quick, by leaving out the libraries that the tests have imported so far."""
    if len(sys.modules.keys() - _frozen_modules) > 50:
        _frozen_modules.update(sys.modules)
        gc.collect()
        gc.freeze()


def pytest_sessionfinish(session):
    """A suite whose every module is skipped, for want of a library, has not failed."""
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped")
    if session.exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and skipped:
        session.exitstatus = pytest.ExitCode.OK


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
    from kernels import Kernel  # only here, since it adds a third to each snapshot of this process

    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def notebook(_module_kernel):
    """A real kernel with the extension loaded, no variables, and nothing for %free to free."""
    _module_kernel.run("%load_ext tensorscope\n%free all\n%reset -f\nimport numpy as np")
    return _module_kernel
