"""A Python callable as a system."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import redirect_stdout, suppress
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cache import hash_json
from hf_mpc.evaluation.cases import Case, Cases
from hf_mpc.evaluation.systems.acts import ActNames
from hf_mpc.evaluation.systems.base import Reply, System, clean_text
from hf_mpc.evaluation.systems.sources import CALLABLE_PATTERN, Source, get_source_name
from hf_mpc.utils.logging import create_progress_bar


class CallableSystem(System):
    """Calls `function({id, history, speaker, reply_to})`, which returns text or `{text, act}`.

    Its results are never cached, as nothing tells what they depend on. What it prints goes to
    stderr, which keeps the output of `--json` valid.

    Args:
        source: The callable, or `package.module:function`, or `path/to/file.py:function`.
    """

    type_name = "Python callable"

    def __init__(self, source: Source) -> None:
        super().__init__(get_source_name(source))
        self._function = source if callable(source) else _import_callable(str(source))

    @property
    def checksum(self) -> str:
        code = ""
        with suppress(OSError, TypeError):  # not every callable has source code
            code = inspect.getsource(self._function)
        return hash_json([self.name, code])

    def generate_replies(self, cases: Cases, **decoding: Any) -> list[Reply]:
        acts = ActNames(cases)
        progress = create_progress_bar(
            "Replying", "reply", iterable=cases.items, leave=False, delay=5
        )
        with redirect_stdout(sys.stderr):
            return [self._generate_reply(case, acts) for case in progress]

    def _generate_reply(self, case: Case, acts: ActNames) -> Reply:
        location = f"{self.name}, case {case.id!r}"
        try:
            output = self._function(case.build_request())
        except Exception as error:
            raise MpcError(f"{location}: {type(error).__name__}: {error}") from error
        fields = output if isinstance(output, Mapping) else {"text": output}
        text, act = fields.get("text"), fields.get("act")
        if not isinstance(text, str) or not isinstance(act, str | None):
            raise MpcError(
                f"{location}: it returned {repr(output)[:80]}; expected a string, or a dict with "
                "the string `text` and optionally `act`"
            )
        return Reply(clean_text(text), acts.resolve_act(act, location))


def _import_callable(reference: str) -> Callable[[dict[str, Any]], Any]:
    match = CALLABLE_PATTERN.fullmatch(reference)
    assert match
    try:
        with redirect_stdout(sys.stderr):
            function = _import_module(match["module"])
    except Exception as error:
        raise MpcError(
            f"{reference}: the import failed: {type(error).__name__}: {error}"
        ) from error
    for name in match["attribute"].split("."):
        function = getattr(function, name, None)
    if not callable(function):
        raise MpcError(f"{match['module']} has no callable {match['attribute']!r}; check the name")
    return function


def _import_module(name_or_path: str) -> Any:
    """Import a file or a module. The file's directory, or the working one, becomes importable."""
    path = Path(name_or_path).expanduser().resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    if path.suffix != ".py":
        return import_module(name_or_path)
    spec = spec_from_file_location(f"hf_mpc_callable_{hash_json(str(path))[:8]}", path)
    assert spec and spec.loader
    sys.modules[spec.name] = module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
