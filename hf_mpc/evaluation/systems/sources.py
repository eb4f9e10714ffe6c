"""Classify and check what the user names as a system, before torch is imported."""

import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.options import BASE_PREFIX, BASELINES, HUMAN
from hf_mpc.utils.input_checks import require_paths, require_sources

Source = str | Path | Callable[[dict[str, Any]], Any]
NamedSources = Mapping[str, Source | Sequence[Source]]
Systems = Source | NamedSources | Sequence[Source | NamedSources]
SourceType = Literal["replies", "callable", "endpoint", "model"]

ENDPOINT_PATTERN = re.compile(r"(?:(?P<model>.+?)@)??(?P<url>https?://.*)", re.IGNORECASE)
CALLABLE_PATTERN = re.compile(r"(?P<module>.+\.py|[\w.]+):(?P<attribute>[^\W\d][\w.]*)")


def classify_source(source: Source) -> SourceType:
    """Return the type of system that `source` names; raise `MpcError` if it names none."""
    if callable(source):
        return "callable"
    if not isinstance(source, str | Path):
        raise MpcError(f"a system is a path, a Hub id, a URL or a callable, not {source!r}")
    if ENDPOINT_PATTERN.fullmatch(str(source)):
        return "endpoint"
    if (path := Path(source).expanduser()).exists():
        return "model" if path.is_dir() else "replies"
    if match := CALLABLE_PATTERN.fullmatch(str(source)):
        if match["module"].endswith(".py"):
            require_paths(match["module"])
        return "callable"
    require_sources(source)
    return "model"


def get_source_name(source: Source) -> str:
    """Return `source` as the user wrote it, or the name of a callable object."""
    return getattr(source, "__name__", type(source).__name__) if callable(source) else str(source)


def get_source_path(source: Source) -> str | None:
    """Return the file or directory that `source` is read from, if it may be one."""
    if callable(source):
        return None
    match = CALLABLE_PATTERN.fullmatch(str(source))
    return match["module"] if match and not Path(source).exists() else str(source)


def name_systems(systems: Systems) -> dict[str, list[Source]]:
    """Return each system's sources, one per seed, by the system's name.

    Args:
        systems: A source, a mapping from a name to a source or to the sources of several seeds,
            or a list of these.
    """
    is_list = isinstance(systems, Sequence) and not isinstance(systems, str)
    entries: Any = systems if is_list else [systems]
    named: dict[str, list[Source]] = {}
    for entry in entries:
        pairs = entry.items() if isinstance(entry, Mapping) else [(get_source_name(entry), entry)]
        for name, value in pairs:
            seeds = list(value) if isinstance(value, list | tuple) else [value]
            _check_system(name, seeds)
            if list(map(str, named.setdefault(name, seeds))) != list(map(str, seeds)):
                raise MpcError(f"two systems are named {name!r}; give each its own name")
    if not named:
        raise MpcError("give one or more systems: models, files of replies, callables or endpoints")
    return named


def _check_system(name: str, seeds: list[Source]) -> None:
    if name in (*BASELINES, HUMAN) or name.startswith(BASE_PREFIX):
        raise MpcError(f"{name} is the name of a baseline; write ./{name}, or choose another name")
    if not seeds:
        raise MpcError(f"the system {name!r} has no models; give its name, then one per seed")
    identities = [seed if callable(seed) else Path(seed).expanduser().resolve() for seed in seeds]
    if any(identities.count(identity) > 1 for identity in identities):
        raise MpcError(f"the system {name!r} lists a model twice; give each seed once")
