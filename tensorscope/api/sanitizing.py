"""The verbs that look for bugs in native code. Both run the user's code."""

import importlib.util
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from tensorscope.errors import UnsupportedError, UsageError
from tensorscope.results.base import publish
from tensorscope.results.sanitize import Audit, Guard

DEFAULT_TIMEOUT = 60


def guard() -> AbstractContextManager[Guard]:
    """Catch overruns, uses after free and releases without the GIL inside a `with` block.

        with ts.guard() as guard:
            weights = np.ones(1000, np.float16)
            extension.load(weights)
        print(guard)

    NumPy, torch CPU and `ts.Tensor` buffers that any thread allocates inside the block end at guard
    pages. A fault is recorded and execution goes on. The buffers stay usable after the block.
    """
    require_linux("Guarding")
    return _guarding()


@contextmanager
def _guarding() -> Iterator[Guard]:
    from tensorscope.sanitize.guard.block import Block

    block = Block()
    try:
        yield Guard(block.outcome)
    finally:
        block.close()


def audit(
    function: Callable[..., object],
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    cleanup: Iterable[str] = (),
    timeout: float = DEFAULT_TIMEOUT,
) -> Audit:
    """Check that a call balances its references, buffers and cleanup, on its error paths too.

    The function runs many times, in child processes: as it is, with an exception and an interrupt
    in each callback or iteration step, and with each allocation failing. Its effects on files, and
    on anything else outside the process, are real.

    `cleanup` names methods that must run once for each instance, as "Class.method".
    `timeout` is the limit for the whole audit, in seconds.
    """
    return audit_named(function, args, kwargs, cleanup, timeout, names=())


def audit_named(
    function: Callable[..., object],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    cleanup: Iterable[str],
    timeout: float,
    names: Sequence[str],
) -> Audit:
    """`audit`, for a caller that knows how the user wrote the positional arguments."""
    require_linux("Auditing")
    if not callable(function):
        raise UsageError(f"audit needs a function to call, not {type(function).__name__}.")
    if not isinstance(args, tuple | list):
        raise UsageError(f"args must be a tuple, such as (x,), not {type(args).__name__}.")
    kwargs = {} if kwargs is None else kwargs
    if not isinstance(kwargs, Mapping) or not all(isinstance(key, str) for key in kwargs):
        raise UsageError("kwargs must be a dict with strings for keys.")
    if isinstance(timeout, bool) or not isinstance(timeout, int | float) or not timeout > 0:
        raise UsageError("timeout must be a positive number of seconds.")

    from tensorscope.sanitize.audit.call import Call
    from tensorscope.sanitize.audit.cleanup_methods import resolve
    from tensorscope.sanitize.audit.runner import run_audit

    audited = Call(function, tuple(args), dict(kwargs), resolve(cleanup), names)
    return publish(Audit, run_audit(audited, timeout))


def require_linux(activity: str) -> None:
    if importlib.util.find_spec("tensorscope._native.linux.guard.watch") is None:
        raise UnsupportedError(f"{activity} needs Linux, and a build that is not the portable one.")
