"""Names and defaults that the command line needs before torch is imported."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.utils.import_utils import require_extra

BERTSCORE_MODEL = "distilbert/distilbert-base-uncased"
COMPONENTS = (
    "base",
    "bertscore",
    "forced_acts",
    "hard_ranking",
    "marginal",
    "ranking",
    "replies",
    "turn_taking",
)
BASELINES = {
    "fixed_sentence": "the most frequent words of the training replies, at their mean length",
    "copy_addressee": "the message that is answered; it selects the candidate nearest by TF-IDF",
    "nearest_reply": "the reply to the training message nearest by TF-IDF to the one answered",
    "commonest_act": "the most frequent act of the training replies",
    "byte_ngram": "a byte n-gram model of the training replies, which ignores the thread",
    "turn_rule": "the fixed rules for speaker and addressee that fit the training split best",
    "random_choice": "a uniformly random choice among the candidates",
}
METADATA_FILE, SCORES_FILE, REPORT_FILE = "evaluation.json", "scores.json", "report.html"
HUMAN = "human"
BASE_PREFIX = "base:"  # starts the name of an untuned base that `evaluate` adds


@dataclass(frozen=True)
class EndpointOptions:
    """How OpenAI-compatible endpoints are called.

    Attributes:
        api_key_env: Entries `NAME` or `HOST=NAME`: the environment variable that holds the API
            key of every endpoint, or of those on one host.
        concurrency: The maximum number of requests in flight.
        cache: Whether responses that an earlier run stored are reused.
    """

    api_key_env: tuple[str, ...] = ()
    concurrency: int = 4
    cache: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.concurrency, int) or not 1 <= self.concurrency <= 256:
            raise MpcError(f"--concurrency is {self.concurrency!r}; expected 1 to 256")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments of `evaluate` that determine its results."""

    split: str
    limit: int | None
    parser: str | Path | None
    bertscore_model: str | Path | None
    paper_metrics: bool
    skip: Collection[str]
    judge: str | None
    ratings: str | Path | None
    device: str
    cache: bool
    endpoint: EndpointOptions
    decoding: dict[str, Any]
    index: str | Path | None = None

    def __post_init__(self) -> None:
        check_limit(self.limit)
        check_skip(self.skip)


def check_limit(limit: int | None) -> None:
    """Raise `MpcError` unless `limit` is None or positive."""
    if limit is not None and limit < 1:
        raise MpcError(f"--limit is {limit}; expected 1 or more")


def check_skip(skip: Collection[str]) -> None:
    """Raise `MpcError` unless `skip` is a collection of names from `COMPONENTS`."""
    if isinstance(skip, str) or set(skip) - set(COMPONENTS):
        raise MpcError(f"skip is {skip!r}; expected a list of any of {', '.join(COMPONENTS)}")


def require_libraries() -> None:
    """Raise `MpcError` if a library of the `evaluate` extra is missing."""
    for module in ("rouge_score", "sacrebleu", "rouge", "nltk"):
        require_extra(module, "evaluate")
