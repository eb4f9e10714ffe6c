"""Log output and progress bars."""

import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm.auto import tqdm

_DEPRECATION_WARNINGS = (DeprecationWarning, PendingDeprecationWarning, FutureWarning)
_PROGRESS_BAR_VARIABLES = {
    "datasets": "HF_DATASETS_DISABLE_PROGRESS_BARS",
    "huggingface_hub.utils": "HF_HUB_DISABLE_PROGRESS_BARS",
}


def create_progress_bar(title: str, unit: str, **options: Any) -> tqdm:
    """Return a tqdm bar for the main process; outside a terminal it updates every 30 seconds.

    Args:
        title: The text before the bar.
        unit: The name of what is counted.
        options: Further arguments of `tqdm`.
    """
    interval = 0.1 if sys.stderr.isatty() else 30
    disable = not is_main_process()
    return tqdm(desc=title, unit=unit, mininterval=interval, disable=disable, **options)


def is_main_process() -> bool:
    """Return whether this is the only process, or rank 0 of a distributed run."""
    return os.environ.get("RANK", "0") == "0"


class _StderrHandler(logging.Handler):
    """Prints the main process's records to stderr, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if is_main_process():
            tqdm.write(self.format(record), file=sys.stderr)


@contextmanager
def log_to_stderr() -> Iterator[None]:
    """Print the package's log records of level INFO and above to stderr within the block."""
    logger, handler = logging.getLogger("hf_mpc"), _StderrHandler()
    handlers, level, propagate = logger.handlers, logger.level, logger.propagate
    # Some libraries add a root handler on import, which would print each record twice.
    logger.handlers, logger.propagate = [handler], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate = handlers, propagate
        logger.setLevel(level)


@contextmanager
def hide_deprecation_warnings() -> Iterator[None]:
    """Hide deprecation warnings within the block, unless Python was started with `-W`."""
    show_warning = warnings.showwarning

    # A filter would not do: libraries put their own filters in front of it on import.
    def show_other_warning(message: Any, category: type[Warning], *args: Any, **kw: Any) -> None:
        if sys.warnoptions or not issubclass(category, _DEPRECATION_WARNINGS):
            show_warning(message, category, *args, **kw)

    warnings.showwarning = show_other_warning
    try:
        yield
    finally:
        warnings.showwarning = show_warning


@contextmanager
def hide_library_progress_bars() -> Iterator[None]:
    """Hide the bars of the Hugging Face libraries that are imported, within the block.

    It also works as a decorator. The caller's settings are restored afterwards.
    """
    with ExitStack() as stack:
        if module := sys.modules.get("transformers.utils.logging"):
            previous_hook = module.set_tqdm_hook(
                lambda create_bar, args, options: create_bar(*args, **options | {"disable": True})
            )
            stack.callback(module.set_tqdm_hook, previous_hook)
        for name, variable in _PROGRESS_BAR_VARIABLES.items():
            module = sys.modules.get(name)
            is_forced_on = os.environ.get(variable) == "0"
            if module and not is_forced_on and not module.are_progress_bars_disabled():
                module.disable_progress_bars()
                stack.callback(module.enable_progress_bars)
        yield
