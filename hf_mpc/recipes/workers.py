"""Run tasks in dependency order, in this process or in worker processes."""

import gc
import logging
import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from hf_mpc.errors import MpcError
from hf_mpc.utils.logging import hide_deprecation_warnings, log_to_stderr

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Task:
    """A picklable `function`, to be called after the tasks that `dependencies` names."""

    title: str
    function: Callable[[], object]
    dependencies: frozenset[str] = frozenset()


def run_tasks(
    tasks: Mapping[str, Task], job_count: int, log_directory: Path, preload: Sequence[str] = ()
) -> list[str]:
    """Run `tasks`, earlier ones first, and return a description of each failure.

    A failure blocks only the tasks that depend on the failed one.

    Args:
        tasks: The tasks by name.
        job_count: The number of worker processes. With 1, tasks run in this process.
        log_directory: Receives the output of each task that runs in a worker.
        preload: Modules for the workers that are idle at the start to import.
    """
    queue = _TaskQueue(tasks)
    if job_count == 1 or len(tasks) < 2:
        while name := queue.start_next_task():
            queue.finish_task(name, _call_task(tasks[name].function))
        return queue.failures

    job_count = min(job_count, len(tasks))
    log_directory.mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("spawn")  # CUDA cannot be used after a fork
    running: dict[Future[str | None], tuple[str, Path]] = {}
    with ProcessPoolExecutor(job_count, context, _initialize_worker, (job_count,)) as pool:
        unstarted_count = job_count
        try:
            while True:
                while len(running) < job_count and (name := queue.start_next_task()):
                    log_path = log_directory / f"{name}.log"
                    future = pool.submit(_call_task_with_log, tasks[name].function, log_path)
                    running[future] = name, log_path
                for _ in range(unstarted_count - len(running)):
                    pool.submit(_import_modules, preload)
                unstarted_count = 0
                if not running:
                    break
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    (name, log_path), error = running.pop(future), future.result()
                    queue.finish_task(name, error and f"{error} (see {log_path})")
        except BrokenProcessPool:
            queue.failures.append("a worker was killed, perhaps out of memory; try fewer --jobs")
    return queue.failures


class _TaskQueue:
    def __init__(self, tasks: Mapping[str, Task]) -> None:
        self._tasks, self._waiting, self._unfinished = tasks, dict(tasks), set(tasks)
        self._start_times: dict[str, float] = {}
        self.failures: list[str] = []

    def start_next_task(self) -> str | None:
        """Return the name of the first waiting task whose dependencies are finished, if any."""
        for name, task in self._waiting.items():
            if self._unfinished.isdisjoint(task.dependencies):
                del self._waiting[name]
                self._start_times[name] = time.monotonic()
                logger.info("Starting %s", task.title)
                return name
        return None

    def finish_task(self, name: str, error: str | None) -> None:
        title = self._tasks[name].title
        if error:
            self.failures.append(f"{title}: {error}")
            logger.warning("Failed %s: %s", title, error)
            return
        self._unfinished.remove(name)
        seconds, total = time.monotonic() - self._start_times[name], len(self._tasks)
        finished_count = total - len(self._unfinished)
        logger.info("Finished %s in %.0f s (%d of %d)", title, seconds, finished_count, total)


def _call_task(function: Callable[[], object]) -> str | None:
    """Call `function`, and return its error message or None."""
    try:
        function()
    except (MpcError, OSError) as error:
        return str(error)
    except Exception as error:  # the other rows continue
        logger.exception("Unexpected error")
        return f"{type(error).__name__}: {error}"
    finally:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gc.collect()
            torch.cuda.empty_cache()  # the other workers share the device
    return None


def _call_task_with_log(function: Callable[[], object], log_path: Path) -> str | None:
    with log_path.open("ab") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.flush()
            os.dup2(file.fileno(), stream.fileno())
    with log_to_stderr(), hide_deprecation_warnings():
        return _call_task(function)


def _initialize_worker(job_count: int) -> None:
    thread_count = str(max(1, (os.cpu_count() or 1) // job_count))
    for variable in ("OMP_NUM_THREADS", "RAYON_NUM_THREADS"):
        os.environ.setdefault(variable, thread_count)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    """A worker that outlived a killed command would keep its locks and its GPU memory."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _import_modules(names: Sequence[str]) -> None:
    for name in names:
        import_module(name)
