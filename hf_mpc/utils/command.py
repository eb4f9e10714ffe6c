"""Run a command-line entry point with logging, quiet libraries and short error messages."""

import os
import sys
from collections.abc import Callable

from hf_mpc.errors import MpcError, iter_exception_chain


def run_command(command: Callable[[], None]) -> int:
    """Call `command` and return the exit status: 0, 1 for a user error, or 130 for Ctrl-C."""
    try:
        # Imported here, so that an interrupt during the import is handled too.
        from hf_mpc.utils.logging import hide_deprecation_warnings, log_to_stderr

        _silence_libraries()
        with hide_deprecation_warnings(), log_to_stderr():
            command()
    except (KeyboardInterrupt, Exception) as error:
        # An interrupt during the import of an extension module arrives as another exception.
        if any(isinstance(cause, KeyboardInterrupt) for cause in iter_exception_chain(error)):
            print("stopped", file=sys.stderr)
            return 130
        if not isinstance(error, MpcError | OSError):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def _silence_libraries() -> None:
    """Turn off the libraries' progress bars and logged warnings, unless the user set them."""
    import logging

    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")
    for name in ("TRANSFORMERS_VERBOSITY", "DATASETS_VERBOSITY", "HF_HUB_VERBOSITY"):
        os.environ.setdefault(name, "error")
    # On import, bitsandbytes warns about an optional kernel that hf_mpc does not use.
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)
