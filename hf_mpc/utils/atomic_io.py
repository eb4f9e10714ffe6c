"""Write outputs completely or not at all, and replace only files that hf_mpc recorded.

An output directory holds a manifest of the files that were written to it; a single-file output has
a hidden manifest beside it. `overwrite=True` replaces the recorded files and keeps all others.
"""

import logging
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hf_mpc.errors import MpcError
from hf_mpc.utils.format1_outputs import has_unverifiable_card, infer_manifest
from hf_mpc.utils.formats import CARD_FILE
from hf_mpc.utils.manifest import (
    MANIFEST_FILE,
    Manifest,
    hash_files,
    list_files,
    matches_hash,
    read_manifest,
)
from hf_mpc.utils.paths import hash_file

logger = logging.getLogger(__name__)

Inputs = Iterable[str | Path | None]
_RECORD_LOCK_TIMEOUT = 60  # seconds


def check_output(out: Path, *, overwrite: bool, marker: str, inputs: Inputs = ()) -> None:
    """Raise `MpcError` unless the directory `out` can be written without losing data.

    Args:
        out: The output directory. It may be missing or empty.
        overwrite: Whether an earlier output of the same type may be replaced.
        marker: The name of the file that identifies the output's type, such as `run.json`.
        inputs: What the command reads. None of them may be `out` or lie inside it. Hub ids and
            None are ignored.
    """
    _check_inputs(out, inputs)
    _list_replaceable_files(out, overwrite, marker)


@contextmanager
def atomic_directory(
    out: Path, *, overwrite: bool, marker: str, inputs: Inputs = (), work: Path | None = None
) -> Iterator[Path]:
    """Yield an empty staging directory whose files move to `out` if the block succeeds.

    `out` is locked for the duration of the block, so enter it before the computation starts: a
    second writer then fails at once. The staging directory's parent may hold temporary files.

    Args:
        out, overwrite, marker, inputs: As for `check_output`.
        work: The directory to stage in, on the same file system. By default, beside `out`.
    """
    check_output(out, overwrite=overwrite, marker=marker, inputs=inputs)
    with _lock_output(out), _create_scratch_directory(out, work) as scratch:
        staging = scratch / "new"
        staging.mkdir()
        yield staging
        names = [name for name in list_files(staging) if name != MANIFEST_FILE]
        manifest = Manifest(marker=marker, files=dict(hash_files(staging, names)))
        (staging / MANIFEST_FILE).write_text(manifest.to_json(), encoding="utf-8")
        if out.exists():
            old_names = _list_replaceable_files(out, overwrite, marker)
            _replace_files(out, old_names, staging, manifest, backup=scratch / "old")
        else:
            staging.rename(out.resolve())


@contextmanager
def atomic_file(path: Path, *, overwrite: bool, inputs: Inputs = ()) -> Iterator[Path]:
    """Yield a staging path whose file becomes `path` if the block succeeds.

    Args:
        path: The output file, which is locked for the duration of the block.
        overwrite: Whether an unedited earlier output at `path` may be replaced.
        inputs: What the command reads; `path` may be none of them.
    """
    _check_inputs(path, inputs)
    target = path.resolve()
    manifest_path = target.with_name(f".{target.name}{MANIFEST_FILE}")

    def check_existing_file() -> None:
        if not path.exists():
            return
        manifest = read_manifest(manifest_path)
        if manifest is None or not matches_hash(target, manifest.files.get(target.name, "")):
            raise MpcError(
                f"{path} already exists and is not an unedited earlier output, so --overwrite "
                "does not replace it; choose another name"
            )
        if not overwrite:
            raise MpcError(f"{path} already exists; choose another name, or pass --overwrite")

    check_existing_file()
    with _lock_output(path), _create_scratch_directory(path, None) as scratch:
        staging = scratch / target.name
        yield staging
        check_existing_file()
        manifest = Manifest(marker=target.name, files={target.name: hash_file(staging)})
        write_text_atomically(manifest_path, manifest.to_json())
        staging.replace(target)


def write_recorded_text(directory: Path, name: str, text: str, *, marker: str) -> bool:
    """Add a file to a finished output, or update one, and record it in the manifest.

    Args:
        directory: The output directory.
        name: The file's POSIX path relative to `directory`.
        text: The new content.
        marker: The output's type, as for `check_output`.

    Returns:
        False, and nothing is written, if the user created or edited the existing file.
    """
    manifest_path, path = directory / MANIFEST_FILE, directory / name
    with _hold_lock(directory / f"{MANIFEST_FILE}.lock", directory, _RECORD_LOCK_TIMEOUT):
        manifest = _load_manifest(directory, marker) or Manifest(marker=marker, files={})
        if os.path.lexists(path) and not matches_hash(path, manifest.files.get(name, "")):
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text_atomically(path, text)
        manifest.files[name] = hash_file(path)
        write_text_atomically(manifest_path, manifest.to_json())
    return True


def write_text_atomically(path: Path, text: str) -> None:
    """Replace `path` in one step, without any check; for internal files that users do not name."""
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary_path.write_text(text, encoding="utf-8")
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _check_inputs(output: Path, inputs: Inputs) -> None:
    if not output.exists():
        return
    for source in filter(None, inputs):
        path = Path(source).expanduser()
        if not os.path.exists(path):  # noqa: PTH110 - also False for names that cannot be paths
            continue
        # `samefile` also detects hard links and names that differ in case only.
        if any(output.samefile(parent) for parent in (path, *path.resolve().parents)):
            relation = "is" if output.samefile(path) else "contains"
            raise MpcError(
                f"the output {output} {relation} the input {source}; choose another output path"
            )


def _load_manifest(directory: Path, marker: str) -> Manifest | None:
    return read_manifest(directory / MANIFEST_FILE) or infer_manifest(directory, marker)


def _list_replaceable_files(directory: Path, overwrite: bool, marker: str) -> list[str]:
    """Return the files of the earlier output in `directory`, or raise if it must be kept."""
    if not directory.exists() or (directory.is_dir() and not any(directory.iterdir())):
        return []
    manifest = _load_manifest(directory, marker) if directory.is_dir() else None
    if manifest is None and marker.startswith(".hf-mpc") and (directory / marker).is_file():
        manifest = Manifest(marker=marker, files={})  # no other program uses such a name
    if manifest is None or manifest.marker != marker:
        raise MpcError(
            f"{directory} exists and is not an earlier output of this command; choose another --out"
        )
    if not overwrite:
        raise MpcError(f"{directory} already exists; choose another --out, or pass --overwrite")
    if edited_names := manifest.list_edited_files(directory):
        raise MpcError(
            f"{directory / edited_names[0]} was edited after hf_mpc wrote it, so --overwrite does "
            "not replace it; move or delete that file, or choose another --out"
        )
    return manifest.list_present_files(directory)


def _replace_files(
    directory: Path, old_names: list[str], staging: Path, manifest: Manifest, backup: Path
) -> None:
    """Exchange `old_names` in `directory` for the staged files; roll back on an error.

    The user's files never move. The marker leaves first and arrives last, and the manifest changes
    in between, so a killed process leaves an incomplete output that the next run can replace.
    """
    marker = manifest.marker
    moves = [(directory / name, backup / name) for name in sorted(old_names, key=marker.__ne__)]
    keeps_old_card = False
    if (directory / MANIFEST_FILE).exists():
        moves.append((directory / MANIFEST_FILE, backup / MANIFEST_FILE))
    elif CARD_FILE not in old_names and has_unverifiable_card(directory, marker):
        keeps_old_card = True
        moves.append((directory / CARD_FILE, directory / f"README.{uuid.uuid4().hex[:8]}.md"))
    vacated_paths = {source for source, _ in moves}
    for name in manifest.files:
        _check_destination(directory, name, vacated_paths)
    new_names = [MANIFEST_FILE, *sorted(manifest.files, key=marker.__eq__)]
    moves += [(staging / name, directory / name) for name in new_names]

    with ExitStack() as rollback:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, destination)
            rollback.callback(shutil.move, destination, source)
        rollback.pop_all()
    if keeps_old_card:
        logger.info("Kept the earlier card as README.*.md in %s, in case you edited it", directory)
    for parent in sorted({p for name in old_names for p in Path(name).parents[:-1]}, reverse=True):
        with suppress(OSError):  # not empty
            (directory / parent).rmdir()


def _check_destination(directory: Path, name: str, vacated_paths: set[Path]) -> None:
    """Raise if writing `name` would replace an unrecorded file or pass through a link."""
    parents = [directory / parent for parent in Path(name).parents[:-1]]
    obstacles = [parent for parent in parents if parent.is_symlink() or parent.is_file()]
    for path in (*obstacles, directory / name):
        if os.path.lexists(path) and path not in vacated_paths:
            raise MpcError(
                f"{path} was created or edited by someone else, so --overwrite does not replace "
                "it; move or delete it, or choose another --out"
            )


def _lock_output(output: Path) -> AbstractContextManager[None]:
    target = output.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    return _hold_lock(target.with_name(f".{target.name}.hf_mpc.lock"), output, timeout=0)


@contextmanager
def _hold_lock(lock_path: Path, output: Path, timeout: float) -> Iterator[None]:
    try:
        lock = FileLock(lock_path).acquire(timeout)
    except Timeout:
        raise MpcError(
            f"another run is writing {output}; wait for it, or choose another output path"
        ) from None
    with lock:
        try:
            yield
        finally:
            # filelock retries if it locked a deleted file. On Windows it deletes the file itself.
            with suppress(OSError):
                lock_path.unlink()


@contextmanager
def _create_scratch_directory(output: Path, parent: Path | None) -> Iterator[Path]:
    """Yield a directory for the holder of `output`'s lock, cleared of a killed run's files."""
    target = output.resolve()
    scratch = (parent or target.parent) / f".{target.name}.hf_mpc.partial"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir()
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
