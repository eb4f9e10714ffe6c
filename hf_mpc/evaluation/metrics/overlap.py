"""ROUGE and BLEU of each reply, by the standard libraries and as in the discourse paper."""

import re
import string
import warnings
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from hf_mpc.evaluation.metrics.words import MAX_ALIGNED_WORDS, separate_characters, split_words

_SENTENCE_END = re.compile(r"(?<=[^.]\.) ")  # `word_tokenize` would need a download for this
_MAX_PAPER_WORDS = 400  # `rouge` recurses once per word of both texts


def compute_overlap(replies: Sequence[str], references: Sequence[str]) -> dict[str, list[Any]]:
    """Return each reply's ROUGE, and its sufficient statistics for corpus BLEU."""
    from rouge_score.rouge_scorer import RougeScorer
    from sacrebleu import BLEU

    rouge_types = ["rouge1", "rouge2", "rougeL"]
    tokenizer = SimpleNamespace(tokenize=lambda text: split_words(text)[:MAX_ALIGNED_WORDS])
    rouge = RougeScorer(rouge_types, tokenizer=tokenizer)
    bleu = BLEU(lowercase=True, effective_order=True)
    values: dict[str, list[Any]] = {name: [] for name in [*rouge_types, "bleu1", "bleu2", "bleu4"]}
    for reply, reference in zip(replies, references, strict=True):
        for rouge_type, score in rouge.score(reference, reply).items():
            values[rouge_type].append(100 * score.fmeasure)
        stats = bleu.sentence_score(separate_characters(reply), [separate_characters(reference)])
        counts = [count for pair in zip(stats.counts, stats.totals, strict=True) for count in pair]
        for order in (1, 2, 4):
            values[f"bleu{order}"].append([stats.sys_len, stats.ref_len, *counts[: 2 * order]])
    return values


def compute_paper_overlap(
    replies: Sequence[str], references: Sequence[str]
) -> dict[str, list[Any]]:
    """Return the discourse paper's scores, which are case-sensitive and unsmoothed.

    As in the paper, a pair is skipped (None) if either side is only punctuation, and BLEU-2 is the
    product of the two precisions rather than their geometric mean.
    """
    from nltk.tokenize import NLTKWordTokenizer
    from nltk.translate.bleu_score import sentence_bleu
    from rouge import Rouge

    rouge, tokenize = Rouge(), NLTKWordTokenizer().tokenize
    names = ["rouge1", "rouge2", "rougeL", "bleu1", "bleu2"]

    def score_pair(reply: str, reference: str) -> list[float | None]:
        if not (reply.strip(string.punctuation) and reference.strip(string.punctuation)):
            return [None] * len(names)
        rouge_scores = rouge.get_scores(reply, reference)[0]
        reply_tokens, reference_tokens = (
            [token for sentence in _SENTENCE_END.split(text) for token in tokenize(sentence)]
            for text in (reply, reference)
        )
        bleu_scores = sentence_bleu([reference_tokens], reply_tokens, [(1, 0), (1, 1)]) or [0, 0]
        scores = [*(rouge_scores[f"rouge-{order}"]["f"] for order in "12l"), *bleu_scores]
        return [round(100.0 * score, 10) for score in scores]

    with warnings.catch_warnings(action="ignore"):  # NLTK warns about each reply without a match
        rows = [
            score_pair(*(" ".join(text.split()[:_MAX_PAPER_WORDS]) for text in pair))
            for pair in zip(replies, references, strict=True)
        ]
    return {f"paper_{name}": [row[column] for row in rows] for column, name in enumerate(names)}
