"""The hooks around a test's phases, from when a session first meets one of the checks."""

from collections.abc import Generator
from contextlib import ExitStack

import pytest

from tensorscope.frontends.pytest_plugin.limits import guarded, peak_limited
from tensorscope.frontends.pytest_plugin.trial import Trial

NO_LEAKS, PEAK, GUARD = "tensorscope_no_leaks", "tensorscope_peak", "tensorscope_guard"
_TRIAL = pytest.StashKey[Trial]()


def run_trial(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    item.stash[_TRIAL] = Trial(item, nextitem, item.get_closest_marker(NO_LEAKS))
    try:
        item.stash[_TRIAL].run()
    finally:
        del item.stash[_TRIAL]


def trial_of(item: pytest.Item) -> Trial:
    if _TRIAL not in item.stash:
        pytest.fail(
            f"{NO_LEAKS} and expect_freed must be asked for before the test starts, "
            "and no other plugin may take over running it.",
            pytrace=False,
        )
    return item.stash[_TRIAL]


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    if item.get_closest_marker(NO_LEAKS):
        trial_of(item)  # or the test would pass unchecked
    with ExitStack() as checks:
        for name, check in (GUARD, guarded), (PEAK, peak_limited):
            if marker := item.get_closest_marker(name):
                checks.enter_context(check(marker))
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if _TRIAL in item.stash:
        item.stash[_TRIAL].note_phase(call)
    return report


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_teardown(item: pytest.Item) -> Generator[None]:
    if _TRIAL not in item.stash:
        return (yield)
    with item.stash[_TRIAL].tearing_down():
        return (yield)
