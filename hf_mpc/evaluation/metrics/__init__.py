"""The registry of metrics. The modules of this package compute their per-case values."""

from dataclasses import dataclass
from math import inf

from hf_mpc.evaluation.metrics.formulas import (
    Formula,
    compute_auroc,
    compute_bleu,
    compute_calibration_error,
    compute_distinct,
    compute_macro_f1,
    compute_perplexity,
    compute_ratio,
)

Score = dict[str, float | None]  # `value`, and the interval's `low` and `high`


@dataclass(frozen=True)
class Metric:
    """How a metric is computed and shown.

    Attributes:
        label: Its name in tables.
        variant: Its exact definition.
        format: The format specification of its values.
        formula: The function from summed per-case statistics to the value.
        better: 1 if higher is better, -1 if lower is, and 0 if the target is the human value.
        bounds: The range of possible values.
    """

    label: str
    variant: str
    format: str = ".3f"
    formula: Formula = compute_ratio
    better: int = 1
    bounds: tuple[float, float] = (0, 1)

    @property
    def is_rate(self) -> bool:
        return self.formula is compute_ratio and self.bounds == (0, 1)

    @property
    def direction(self) -> str:
        return {1: "higher", -1: "lower", 0: "closer to human"}[self.better] + " is better"

    def format_value(self, value: float | None, sign: str = "") -> str:
        """Return `value` as text, or "" for None. A `sign` of "+" marks a difference."""
        return "" if value is None else format(value, sign + self.format)

    def format_interval(self, score: Score, sign: str = "") -> str:
        """Return "LOW to HIGH", or "" if `score` has no interval."""
        low, high = (self.format_value(score[key], sign) for key in ("low", "high"))
        return f"{low} to {high}" if low else ""


def _define_overlap(label: str, variant: str, formula: Formula = compute_ratio) -> Metric:
    return Metric(label, variant, ".2f", formula, bounds=(0, 100))


def _define_perplexity(label: str, variant: str) -> Metric:
    return Metric(label, variant, ".1f", compute_perplexity, -1, (1, inf))


def _define_distinct(label: str, variant: str) -> Metric:
    return Metric(label, variant, formula=compute_distinct, better=0)


_ROUGE = "words shared with the true reply: rouge-score F1, no stemming, mean times 100"
_BLEU = "phrases shared with the true reply: corpus sacreBLEU, 13a, lower case, exp smoothing"
_DISTINCT = "distinct n-grams divided by all n-grams of the replies; falls as the sample grows"
_PAPER_ROUGE = "`rouge` 1.0.1 F1, as in the discourse paper; mean over replies, times 100"
_PAPER_BLEU = "NLTK sentence BLEU, unsmoothed, each order at weight 1; mean over replies, times 100"

METRICS = {
    "bits_per_byte": Metric(
        "Bits per byte",
        "how surprised the model is by the true reply and its end; comparable across tokenizers",
        better=-1,
        bounds=(0, inf),
    ),
    "hard_pick_accuracy": Metric(
        "Hard selection",
        "how often the true reply has the lowest loss per token of five on the same topic: later "
        "messages of its thread and the nearest replies by TF-IDF; chance is 0.2",
    ),
    "pick_accuracy": Metric(
        "Random selection",
        "how often the true reply has the lowest loss per token of ten, the others being random "
        "replies of other threads; chance is 0.1",
    ),
    "speaker_accuracy": Metric(
        "Speaker accuracy", "how often the next speaker is predicted; all newcomers count as one"
    ),
    "addressee_accuracy": Metric(
        "Addressee accuracy", "how often the answered message is predicted, given the true speaker"
    ),
    "act_accuracy": Metric(
        "Act accuracy", "how often the planned act, or else the parser's label, is the true act"
    ),
    "act_f1": Metric(
        "Act macro F1", "the mean F1 over the acts of the true replies", formula=compute_macro_f1
    ),
    "respond_auroc": Metric(
        "Respond AUROC",
        "how well `respond_probability` ranks the messages after which a helper, or in data "
        "without helpers another speaker, writes next; chance is 0.5",
        formula=compute_auroc,
    ),
    "respond_calibration_error": Metric(
        "Respond calibration",
        "the mean gap between `respond_probability` and the observed rate, in ten equal bins",
        formula=compute_calibration_error,
        better=-1,
    ),
    "parsed_act_accuracy": Metric(
        "Parsed act accuracy", "how often the parser finds the true act in the generated text"
    ),
    "forced_act_agreement": Metric(
        "Forced act found", "how often the parser finds a forced act; each is forced equally often"
    ),
    "perplexity": _define_perplexity(
        "Perplexity",
        "per token of the reply's text, given the true act; comparable for one tokenizer only",
    ),
    "perplexity_marginal": _define_perplexity(
        "Perplexity, act unknown",
        "per token of the reply's text, the act summed out; comparable for one tokenizer only",
    ),
    "memorization_rate": Metric(
        "Memorization", "replies that copy 50 or more characters from the training split", better=0
    ),
    "repeat_rate": Metric(
        "Repeats", "replies that repeat a run of four words, or a string four times", better=0
    ),
    "echo_rate": Metric("Echoes", "replies that are mostly the addressee's words", better=0),
    "length": Metric("Length", "words in a reply", ".1f", better=0, bounds=(0, inf)),
    **{f"distinct{n}": _define_distinct(f"Distinct-{n}", _DISTINCT) for n in "12"},
    "distinct_mean": _define_distinct(
        "Distinct, mean", "the mean of Distinct-1 and -2, as in the meta-context paper"
    ),
    "bertscore": Metric(
        "BERTScore", "similarity of meaning to the true reply: F1, no idf", bounds=(-inf, 1)
    ),
    **{f"rouge{n}": _define_overlap(f"ROUGE-{n}", _ROUGE) for n in "12L"},
    **{f"bleu{n}": _define_overlap(f"BLEU-{n}", _BLEU, compute_bleu) for n in "124"},
    **{f"paper_rouge{n}": _define_overlap(f"ROUGE-{n} (paper's)", _PAPER_ROUGE) for n in "12L"},
    **{f"paper_bleu{n}": _define_overlap(f"BLEU-{n} (paper's)", _PAPER_BLEU) for n in "12"},
}
# The metrics that lead the report, most decisive first.
PRIMARY_METRICS = tuple(METRICS)[: tuple(METRICS).index("act_accuracy") + 1]
PER_TOKEN_METRICS = ("perplexity", "perplexity_marginal")
