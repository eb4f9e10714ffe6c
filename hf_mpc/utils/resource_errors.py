"""Short error messages for a full disk and for exhausted memory."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from hf_mpc.errors import MpcError, iter_exception_chain

# Rust and C++ extensions raise their own exception types, so errors are matched by message.
_DISK_MESSAGES = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
_MEMORY_MESSAGES = [
    "out of memory",
    "can't allocate memory",
    "bad_alloc",
    os.strerror(errno.ENOMEM),
]


@contextmanager
def translate_resource_errors(
    output_path: object = None, memory_advice: str = "use a smaller model"
) -> Iterator[None]:
    """Raise `MpcError` if a full disk or exhausted memory is anywhere in an exception's chain.

    Args:
        output_path: The path to name if the exception has no file name.
        memory_advice: How to need less memory; it completes "close other programs, or ...".
    """
    try:
        yield
    except MpcError:
        raise
    except Exception as error:
        for cause in iter_exception_chain(error):
            if any(message in str(cause) for message in _DISK_MESSAGES):
                path = getattr(cause, "filename", None) or output_path or "the output"
                raise MpcError(
                    f"no space is left for {path}; free disk space and repeat the command"
                ) from error
            if isinstance(cause, MemoryError) or any(m in str(cause) for m in _MEMORY_MESSAGES):
                raise MpcError(
                    f"out of memory; close other programs, or {memory_advice}"
                ) from error
        raise
