"""The schema of a recipe file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.metrics import METRICS
from hf_mpc.evaluation.options import BASELINES, BERTSCORE_MODEL, check_skip
from hf_mpc.training.named_recipes import read_recipe


def _check_corpus_name(name: str) -> str:
    if "/" in name or "\\" in name:  # the name becomes part of a file name
        raise ValueError(f"expected a name, not a path; pass the path as --source NAME={name}")
    return name


CorpusName = Annotated[str, AfterValidator(_check_corpus_name)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)


class ParserSection(_Section):
    """An act parser. It labels replies, and also the data if that is another corpus."""

    corpus: CorpusName
    base: str = "distilbert/distilbert-base-uncased"
    epochs: float = Field(3.0, gt=0)


class PretrainingSection(_Section):
    """The corpus and the settings of the base that rows with `pretrained` start from."""

    corpus: CorpusName
    train: dict[str, Any] = {}


class MeasureSection(_Section):
    """What is measured. `whole_test` adds the likelihood and planned act of every test reply."""

    splits: list[Literal["validation", "test"]] = Field(default=["test"], min_length=1)
    limit: int | None = Field(default=None, gt=0)
    whole_test: bool = False
    skip: list[str] = []
    judge: bool = False
    paper_metrics: bool = False
    bertscore: str = BERTSCORE_MODEL


class RowSection(_Section):
    """One system. Its settings override the recipe's."""

    train: dict[str, Any] = {}
    decoding: dict[str, Any] = {}
    pretrained: bool = False


class PaperSection(_Section):
    """Published figures by system, under the nearest `metrics`. A system need not be a row."""

    source: str
    metrics: list[str]
    figures: dict[str, list[float | None]]


class SelectionRule(_Section):
    """Selects the row with the best validation score for the metric `best`.

    A row qualifies if its Distinct-2 is at least `min_distinct2` times that of the human replies.
    """

    best: str
    min_distinct2: float = Field(0, ge=0)


class Recipe(_Section):
    """An experiment. docs/reproducing.md describes each entry."""

    title: str
    notes: list[str] = []
    data: CorpusName
    questions_from: str | None = None
    parser: ParserSection | None = None
    pretraining: PretrainingSection | None = None
    seeds: list[int] = Field([0, 1, 2], min_length=1)
    train: dict[str, Any] = {}
    decoding: dict[str, Any] = {}
    measure: MeasureSection = MeasureSection()
    metrics: list[str] = Field(["perplexity", "act_accuracy", "rougeL", "distinct2"], min_length=1)
    rows: dict[str, RowSection] = Field(min_length=1)
    paper: PaperSection | None = None
    compare: list[tuple[str, str]] = []
    sweep: str | None = None
    choose: SelectionRule | None = None

    @property
    def reported_metrics(self) -> set[str]:
        """The metrics that the tables or the selection rule read."""
        selection_metrics = [self.choose.best] if self.choose else []
        return {*self.metrics, *(self.paper.metrics if self.paper else ()), *selection_metrics}

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if unknown := {name for pair in self.compare for name in pair} - {*self.rows, *BASELINES}:
            raise ValueError(f"compare names {min(unknown)!r}, which is not a row or a baseline")
        if len(set(self.seeds)) < len(self.seeds):
            raise ValueError("seeds has a duplicate")
        if self.measure.judge and not self.parser:
            raise ValueError("measure.judge needs a `parser:` entry")
        if self.choose and "replies" in self.measure.skip:
            raise ValueError("choose needs generated replies; remove replies from measure.skip")
        if self.choose and "validation" not in self.measure.splits:
            raise ValueError("choose needs validation scores; add validation to measure.splits")
        for name, row in self.rows.items():
            if row.pretrained and not self.pretraining:
                raise ValueError(f"row {name} is pretrained, which needs a `pretraining:` entry")
            if self.sweep and not isinstance(row.train.get(self.sweep), int | float):
                raise ValueError(f"row {name} gives no number for {self.sweep}, which is swept")
            if "seed" in {*self.train, *row.train}:
                raise ValueError("give `seeds:` or --seeds instead of the setting seed")
        if self.paper:
            for name, figures in self.paper.figures.items():
                if len(figures) != len(self.paper.metrics):
                    raise ValueError(f"paper.figures.{name} needs one figure per paper.metrics")
        if unknown := self.reported_metrics - set(METRICS):
            raise ValueError(f"there is no metric {min(unknown)!r}; use {', '.join(METRICS)}")
        check_skip(self.measure.skip)
        return self


def load_recipe(name_or_file: str | Path) -> Recipe:
    """Return the built-in recipe, or the recipe in the YAML file, that `name_or_file` names."""
    entries = read_recipe(name_or_file)
    if isinstance(entries.get("paper"), str):
        entries["paper"] = read_recipe(entries["paper"]).get("paper")
    return validate_recipe(entries, str(name_or_file))


def validate_recipe(entries: dict[str, Any], source_name: str) -> Recipe:
    """Return the recipe with `entries`, or raise `MpcError` with `source_name` and the entry."""
    try:
        return Recipe.model_validate(entries)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            reason = "there is no such entry"
        entry_path = ".".join(map(str, problem["loc"]))
        raise MpcError(": ".join(filter(None, [source_name, entry_path, reason]))) from None
