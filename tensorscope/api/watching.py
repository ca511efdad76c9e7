"""The verb that finds who writes to an array. It runs the user's code."""

import errno
from contextlib import AbstractContextManager
from typing import Any

from tensorscope.adapters.base.stored import type_name
from tensorscope.capture.heap import ClearsOwnFrames
from tensorscope.capture.scope import caller_scope, evaluate, quoted, without_comment
from tensorscope.results.watch import Watch
from tensorscope.sanitize.watch.session import Session
from tensorscope.sanitize.watch.subject import subject_of

_REFUSED_CALL = (
    "tensorscope: this system call may have tried to fill watched memory, which only read, recv "
    "and their relatives can do. Make the call outside the watch."
)


def watch(
    target: object, *, namespace: dict[str, Any] | None = None
) -> AbstractContextManager[Watch]:
    """List each line that writes to the bytes of an array, tensor or table inside a `with` block.

        with ts.watch(batch) as watch:
            train_step(batch)
        print(watch)

    Writes count through any alias, in any thread, and from native code. A str is an expression,
    which is evaluated once, in `namespace` or else in the caller's scope.
    """
    label = f"this {type_name(type(target))}"
    with ClearsOwnFrames():
        if type(target) is str:
            label = quoted(without_comment(target))
            target = evaluate(target, caller_scope(namespace))
        return _Watching(Session(subject_of(target, label), label))


class _Watching:
    def __init__(self, session: Session) -> None:
        self._session = session

    def __enter__(self) -> Watch:
        self._session.open()
        return Watch(self._session.outcome)

    def __exit__(self, cls: object, error: BaseException | None, frames: object) -> None:
        self._session.close()
        if self._session.has_traps and isinstance(error, OSError) and error.errno == errno.EFAULT:
            error.add_note(_REFUSED_CALL)
