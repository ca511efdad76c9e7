import gc
import signal
import sys
import textwrap

import pytest
from kernels import Kernel

_frozen_modules = set()


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the processes that tests interrupt."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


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
    with Kernel(tmp_path_factory.mktemp("kernel")) as kernel:
        yield kernel


@pytest.fixture
def notebook(_module_kernel):
    """A real kernel with the extension loaded, no variables, and nothing for %free to free."""
    _module_kernel.run("%load_ext tensorscope\n%free all\n%reset -f\nimport numpy as np")
    return _module_kernel
