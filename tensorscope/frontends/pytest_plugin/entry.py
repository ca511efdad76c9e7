"""All that an unused plugin loads, in any version of pytest.

A wheel has it only as the top-level module `_tensorscope_pytest`, so that pytest does not import
tensorscope as it starts. So nothing in the package may import it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import pytest

_NO_LEAKS = "tensorscope_no_leaks"
_OLDEST_PYTEST = 8
_MARKERS = {
    _NO_LEAKS: "(repeat=3): fail if every run of the test leaves more memory behind.",
    "tensorscope_peak": "(size): fail if the test's own buffers exceed a size, as in '100 MB'.",
    "tensorscope_guard": ": fail if native code overruns or misuses a buffer during the test.",
}


def pytest_configure(config: pytest.Config) -> None:
    for name, description in _MARKERS.items():
        config.addinivalue_line("markers", name + description)


@pytest.fixture
def expect_freed(request: pytest.FixtureRequest) -> Callable[[Any], None]:
    """`expect_freed(obj)` fails the test, with the holder's path, if the object outlives it."""
    expect: Callable[[Any], None] = _hooks(request.config).trial_of(request.node).expect_freed
    return expect


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    is_wanted = "expect_freed" in getattr(item, "fixturenames", ())
    if (is_wanted or item.get_closest_marker(_NO_LEAKS)) and _is_supported():
        _hooks(item.config).run_trial(item, nextitem)
        return True
    return None


@pytest.hookimpl(trylast=True)  # fixtures may add markers
def pytest_runtest_setup(item: pytest.Item) -> None:
    if any(marker.name in _MARKERS for marker in item.iter_markers()):
        _hooks(item.config)


def _is_supported() -> bool:
    return int(pytest.__version__.partition(".")[0]) >= _OLDEST_PYTEST


def _hooks(config: pytest.Config) -> ModuleType:
    if not _is_supported():
        pytest.fail(f"tensorscope's checks need pytest {_OLDEST_PYTEST} or later.", pytrace=False)
    from tensorscope.frontends.pytest_plugin import hooks

    if not config.pluginmanager.is_registered(hooks):
        config.pluginmanager.register(hooks)
    return hooks
