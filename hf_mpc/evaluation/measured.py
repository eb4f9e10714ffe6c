"""One system's per-case results, from which intervals and comparisons follow without weights."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hf_mpc.errors import MpcError
from hf_mpc.utils.atomic_io import write_text_atomically
from hf_mpc.utils.formats import FORMAT_VERSION, read_json


@dataclass
class Measured:
    """The result of `measure`. Every list but `notes` has one item per case.

    Attributes:
        name: The system's name.
        case_ids: Each `Case.id`.
        threads: Each case's thread id, which is the unit of resampling.
        true_acts: The act of each true reply, if it has one.
        values: By metric: a number, None where it does not apply, or the statistics that the
            metric's formula sums.
        replies: The generated texts.
        acts: The planned acts, or the parser's labels of the replies.
        about: How it was measured: data, split, decoding, tokenizer, prompt, parser and so on.
        notes: Sentences on what was left out and why.
    """

    name: str
    case_ids: list[str]
    threads: list[str]
    true_acts: list[str | None]
    values: dict[str, list[Any]] = field(default_factory=dict)
    replies: list[str] | None = None
    acts: list[str | None] | None = None
    about: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def select_cases(self, indices: Sequence[int], metrics: Sequence[str]) -> Self:
        """Return the values of `metrics` for the cases at `indices`, without the replies."""

        def select_items(items: list[Any]) -> list[Any]:
            return [items[index] for index in indices]

        return replace(
            self,
            case_ids=select_items(self.case_ids),
            threads=select_items(self.threads),
            true_acts=select_items(self.true_acts),
            values={m: select_items(self.values[m]) for m in metrics if m in self.values},
            replies=None,
            acts=select_items(self.acts) if self.acts and "act_accuracy" in metrics else None,
        )

    def save(self, path: str | Path) -> None:
        """Write a JSON file at `path` atomically."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        content = {"format_version": FORMAT_VERSION, **vars(self)}
        write_text_atomically(Path(path), json.dumps(content, separators=(",", ":")) + "\n")

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read the file that `save` wrote at `path`."""
        content = read_json(Path(path))
        content.pop("format_version", None)
        try:
            return cls(**content)
        except TypeError:
            raise MpcError(f"{path} is not a file that `Measured.save` wrote") from None
