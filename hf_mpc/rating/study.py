"""A rating study on disk: two systems' replies, and each rater's ratings of them.

`study.json` is written once. Each rater has one file under `ratings/`, which is replaced atomically
on every rating, so a crash or a full disk leaves the earlier ratings intact.
"""

import hashlib
import os
import unicodedata
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock
from pydantic import BaseModel, Field, ValidationError

from hf_mpc.errors import MpcError
from hf_mpc.schema import replace_surrogates
from hf_mpc.utils.formats import read_json

STUDY_FILE = "study.json"
SCALES = ("coherence", "meaningfulness")
Score = Literal[0, 1, 2]

_FORMAT_VERSION = 1
_MAX_NAME_LENGTH = 60


class RatingConflictError(MpcError):
    """The stored rating of an item is not the one that the caller expected to replace."""


class Item(BaseModel):
    """A thread, the speaker and addressee of its true next message, and each system's text."""

    messages: list[dict[str, Any]]
    speaker: str
    to: int
    replies: tuple[str, str]


class Rating(BaseModel, frozen=True):
    """One rater's answers for a pair of replies. `better` is an index, or None for equal."""

    better: Literal[0, 1] | None
    coherence: tuple[Score, Score]
    meaningfulness: tuple[Score, Score]

    def swap_replies(self) -> Self:
        """Return the same rating for the pair in reverse order."""
        better = None if self.better is None else 1 - self.better
        scores = {scale: getattr(self, scale)[::-1] for scale in SCALES}
        return self.model_copy(update={"better": better, **scores})


class StudyDesign(BaseModel):
    """The content of `study.json`. The random `key` determines the order of each pair.

    Raters' files store a hash of this model's JSON, so its fields and their order are fixed.
    """

    format_version: int = _FORMAT_VERSION
    key: str
    models: tuple[str, str]
    checksums: tuple[str, str]
    data: str
    settings: dict[str, Any]
    items: list[Item] = Field(min_length=1)


class RaterRecord(BaseModel):
    """One rater's file: ratings by item index, with pairs in the order of `StudyDesign.models`."""

    format_version: int = _FORMAT_VERSION
    study: str
    rater: str
    ratings: dict[int, Rating] = {}


class Study:
    """The study in `directory`. Methods that take a `rater` use the order that this rater sees.

    Attributes:
        design: The content of `study.json`.
        items: The items to rate.
        id: A hash of `design`.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).expanduser()
        if not (self.directory / STUDY_FILE).is_file():
            raise MpcError(
                f"{directory} holds no study; start one with "
                f"`hf-mpc rate SYSTEM SYSTEM --data DATA --out {directory}`"
            )
        self.design = _read_model(self.directory / STUDY_FILE, StudyDesign)
        self.items = self.design.items
        self.id = _hash_text(self.design.model_dump_json())

    def get_replies(self, rater: str, index: int) -> tuple[str, str]:
        """Return replies A and B of the item at `index`."""
        self._check_index(index)
        first, second = self.items[index].replies
        return (second, first) if self._is_swapped(rater, index) else (first, second)

    def read_ratings(self, rater: str) -> dict[int, Rating]:
        """Return the ratings of `rater` by item index."""
        ratings = self._load_record(rater).ratings
        return {index: self._reorder_rating(rater, index, r) for index, r in ratings.items()}

    def find_next_item(self, rater: str, start_index: int = 0) -> int | None:
        """Return the first unrated index from `start_index` on, wrapping around, or None."""
        ratings, count = self._load_record(rater).ratings, len(self.items)
        indices = ((start_index + offset) % count for offset in range(count))
        return next((index for index in indices if index not in ratings), None)

    def save(
        self,
        rater: str,
        index: int,
        rating: Rating,
        replaces: Rating | Literal["any"] | None = "any",
    ) -> None:
        """Write `rating` of the item at `index` to disk, and flush it.

        Args:
            replaces: The stored rating that the caller has seen, or None if it has seen none.

        Raises:
            RatingConflictError: The stored rating is neither `replaces` nor `rating`.
        """
        self._check_index(index)
        path = self._get_record_path(rater)
        temporary_path = path.with_suffix(".new")
        try:
            path.parent.mkdir(exist_ok=True)
            with FileLock(path.parent / ".lock"):
                record = self._load_record(rater)
                stored = record.ratings.get(index)
                stored = stored and self._reorder_rating(rater, index, stored)
                if replaces != "any" and stored not in (None, replaces, rating):
                    raise RatingConflictError(
                        f"this item was rated under the name {record.rater} in another window"
                    )
                record.ratings[index] = self._reorder_rating(rater, index, rating)
                with temporary_path.open("w", encoding="utf-8") as file:
                    file.write(record.model_dump_json() + "\n")
                    file.flush()
                    os.fsync(file.fileno())
                temporary_path.replace(path)
        except OSError as error:
            raise MpcError(
                f"this rating was not saved ({error.strerror}), but the earlier ones are intact; "
                "save again when the server can write to the study's directory"
            ) from None

    def read_records(self) -> list[RaterRecord]:
        """Return every rater's file."""
        return [self._read_record(path) for path in sorted(self.directory.glob("ratings/*.json"))]

    def _check_index(self, index: int) -> None:
        if not 0 <= index < len(self.items):
            raise MpcError(f"there is no item {index}; expected 0 to {len(self.items) - 1}")

    def _load_record(self, rater: str) -> RaterRecord:
        path = self._get_record_path(rater)
        if path.exists():
            return self._read_record(path)
        return RaterRecord(study=self.id, rater=normalize_rater_name(rater))

    def _read_record(self, path: Path) -> RaterRecord:
        record = _read_model(path, RaterRecord)
        if record.study != self.id or not all(0 <= i < len(self.items) for i in record.ratings):
            raise MpcError(
                f"ratings/{path.name} rates other replies than those in {STUDY_FILE}; restore the "
                f"{STUDY_FILE} that it was made with, or move it out of ratings/"
            )
        if path != (expected_path := self._get_record_path(record.rater)):
            raise MpcError(
                f"ratings/{path.name} holds {record.rater}'s ratings, which belong in "
                f"{expected_path.name}; keep one file, under that name"
            )
        return record

    def _get_record_path(self, rater: str) -> Path:
        return self.directory / "ratings" / f"{_hash_text(normalize_rater_name(rater))}.json"

    def _is_swapped(self, rater: str, index: int) -> bool:
        digest = _hash_text(f"{self.design.key} {index} {normalize_rater_name(rater)}")
        return int(digest, 16) % 2 == 1

    def _reorder_rating(self, rater: str, index: int, rating: Rating) -> Rating:
        """Convert between the systems' order and the rater's, in either direction."""
        return rating.swap_replies() if self._is_swapped(rater, index) else rating


def normalize_rater_name(name: str) -> str:
    """Return `name` case-folded and with single spaces, so that "Ana " and "ana" are one rater."""
    name = " ".join(unicodedata.normalize("NFKC", replace_surrogates(name)).casefold().split())
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise MpcError(
            f"enter a name of 1 to {_MAX_NAME_LENGTH} characters; your ratings are stored under it"
        )
    return name


def _read_model[Model: BaseModel](path: Path, model_class: type[Model]) -> Model:
    try:
        return model_class.model_validate(read_json(path, max_version=_FORMAT_VERSION))
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise MpcError(
            f"{path} is corrupt: field `{field}`: {problem['msg']}; restore the file"
        ) from None


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
