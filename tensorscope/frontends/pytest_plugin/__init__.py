"""The pytest plugin. Its checks are imported by the first test that asks for one."""

from __future__ import annotations

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from tensorscope.frontends.pytest_plugin.trial import Trial

NO_LEAKS = "tensorscope_no_leaks"
PEAK = "tensorscope_peak"
GUARD = "tensorscope_guard"
TRIAL: pytest.StashKey[Trial] = pytest.StashKey()

_MARKERS = (
    f"{NO_LEAKS}(repeat=3): fail if every run of the test leaves more memory behind.",
    f"{PEAK}(size): fail if the test's own buffers ever exceed a size, as in '100 MB'.",
    f"{GUARD}: fail if native code overruns or misuses a buffer during the test.",
)


def pytest_configure(config: pytest.Config) -> None:
    for line in _MARKERS:
        config.addinivalue_line("markers", line)


@pytest.fixture
def expect_freed(request: pytest.FixtureRequest) -> Callable[[Any], None]:
    """`expect_freed(obj)` fails the test, with the holder's path, if the object outlives it."""
    if TRIAL not in request.node.stash:
        pytest.fail("Request expect_freed as an argument of the test or a fixture.", pytrace=False)
    expect: Callable[[Any], None] = request.node.stash[TRIAL].expect_freed
    return expect


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not (
        item.get_closest_marker(NO_LEAKS) or "expect_freed" in getattr(item, "fixturenames", ())
    ):
        return None
    from tensorscope.frontends.pytest_plugin.trial import Trial

    trial = item.stash[TRIAL] = Trial(item, nextitem, item.get_closest_marker(NO_LEAKS))
    try:
        trial.run()
    finally:
        del item.stash[TRIAL]
    return True


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if TRIAL not in item.stash and item.get_closest_marker(NO_LEAKS):
        pytest.fail(f"{NO_LEAKS} came too late, or another plugin runs this test.", pytrace=False)
    peak, guard = item.get_closest_marker(PEAK), item.get_closest_marker(GUARD)
    if not (peak or guard):
        return (yield)
    from tensorscope.frontends.pytest_plugin import limits

    with limits.guarded(guard), limits.peak_limited(peak):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if TRIAL in item.stash:
        item.stash[TRIAL].note_phase(call)
    return report


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    if TRIAL not in item.stash:
        return (yield)
    with item.stash[TRIAL].tearing_down():
        return (yield)
