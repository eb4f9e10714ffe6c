"""A file of replies that another system generated."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import Cases
from hf_mpc.evaluation.systems.acts import ActNames
from hf_mpc.evaluation.systems.base import Reply, System, clean_text
from hf_mpc.utils.paths import hash_file

_FORMAT_ADVICE = "it needs a row per case, with the `id` from --write-cases and the reply's `text`"


class ReplyFile(System):
    """A table with the columns `id`, `text` and optionally `act`.

    Rows may be in any order, and may cover more of the split than the sample does.
    """

    type_name = "file of replies"

    def __init__(self, path: str | Path) -> None:
        super().__init__(str(path))
        self._path = Path(path).expanduser()

    @property
    def checksum(self) -> str:
        return hash_file(self._path)

    def get_cache_key(self) -> Any:
        return self.checksum

    def read_replies(self, cases: Cases) -> dict[str, Reply]:
        """Return the file's replies by case id. Each id must be in the split of `cases`."""
        case_ids, acts = cases.source.list_case_ids(), ActNames(cases)
        replies_by_id: dict[str, Reply] = {}
        for location, case_id, text, act in _read_rows(self._path):
            if case_id not in case_ids:
                raise MpcError(
                    f"{location}: the {cases.split} split of {cases.name} has no case "
                    f"{case_id[:80]!r}; use the ids that --write-cases gives for this data, such "
                    f"as {cases.items[0].id!r}"
                )
            if case_id in replies_by_id:
                raise MpcError(f"{location}: a second reply to {case_id!r}; keep one per case")
            replies_by_id[case_id] = Reply(text, acts.resolve_act(act, location))
        return replies_by_id

    def generate_replies(self, cases: Cases, **decoding: Any) -> list[Reply]:
        replies_by_id = self.read_replies(cases)
        if missing := [case.id for case in cases.items if case.id not in replies_by_id]:
            raise MpcError(
                f"{self.name} has no reply to {len(missing):,} of the {len(cases):,} cases, such "
                f"as {missing[0]!r}; add them, or pass the --limit that they were written with"
            )
        replies = [replies_by_id[case.id] for case in cases.items]
        if not any(reply.text for reply in replies):
            raise MpcError(f"every reply in {self.name} is empty; {_FORMAT_ADVICE}")
        return replies


def _read_rows(path: Path) -> Iterator[tuple[str, str, str, str]]:
    """Yield the location, id, text and act of each row."""
    # The readers need a later Python than evaluating a prepared dataset does.
    from hf_mpc.data.readers.columns import find_candidate_columns
    from hf_mpc.data.readers.table_files import open_table
    from hf_mpc.data.sources import list_files

    with ExitStack() as stack:
        files = list_files(path, "utf-8", stack)
        if len(files) != 1:
            raise MpcError(f"{path} holds {len(files)} files; give one file of replies")
        try:
            table = open_table(files[0], {})
        except MpcError as error:  # its advice is for tables of messages
            problem = str(error).partition(";")[0].replace("thread_id, speaker and", "id and")
            raise MpcError(f"{problem}; {_FORMAT_ADVICE}") from None
        columns = {
            field: find_candidate_columns(field, table.names, {}) for field in ("id", "text", "act")
        }
        for field in ("id", "text"):
            if len(columns[field]) != 1:
                names = ", ".join(table.names)[:200] or "none"
                raise MpcError(
                    f"{path} needs one column {field!r} (it has: {names}); {_FORMAT_ADVICE}"
                )
        for position, record in table.read_records():
            location = f"{table.location} {position}"
            cells = [record.get(names[0]) if names else None for names in columns.values()]
            if all(cell in (None, "") for cell in cells[:2]):
                continue
            if cells[1] is None:
                raise MpcError(f'{location}: no text; write "" for an empty reply')
            case_id, text, act = (_parse_cell(cell, location) for cell in cells)
            yield location, case_id, text, act


def _parse_cell(value: Any, location: str) -> str:
    if isinstance(value, list | dict):
        raise MpcError(f"{location}: expected text, not a {type(value).__name__}; give one reply")
    return "" if value is None else clean_text(str(value))
