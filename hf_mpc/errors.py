"""The exception for errors that users can fix."""

from collections.abc import Iterator


class MpcError(ValueError):
    """An error that the user can fix. The message names the fault, its location and the fix."""


def iter_exception_chain(error: BaseException) -> Iterator[BaseException]:
    """Yield `error` and every exception reachable by `__cause__` and `__context__`, once each."""
    pending, visited_ids = [error], set()
    while pending:
        if id(current := pending.pop()) not in visited_ids:
            visited_ids.add(id(current))
            yield current
            pending += [e for e in (current.__context__, current.__cause__) if e is not None]
