"""Score the baselines, which need no model, and the true replies."""

import random
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from hf_mpc.evaluation.baselines.byte_ngram import compute_ngram_bits
from hf_mpc.evaluation.baselines.turn_rules import apply_turn_rules
from hf_mpc.evaluation.cases import Cases, ReplyIndex
from hf_mpc.evaluation.measured import Measured
from hf_mpc.evaluation.metrics.selection import compute_selection_credit, get_negatives
from hf_mpc.evaluation.metrics.words import split_words
from hf_mpc.evaluation.options import BASELINES, BERTSCORE_MODEL, HUMAN
from hf_mpc.evaluation.scorers import Scorers, assign_forced_acts
from hf_mpc.evaluation.tfidf import TfidfIndex

_MAX_TRAINING_REPLIES = 200_000
_MAX_TURN_RULE_REPLIES = 3000


def floors(
    cases: Cases,
    *,
    parser: str | Path | None = None,
    bertscore_model: str | Path | None = BERTSCORE_MODEL,
    paper_metrics: bool = False,
    skip: Collection[str] = (),
) -> dict[str, Measured]:
    """Return by name the baselines that apply, fitted on the train split alone, and "human".

    The arguments are those of `measure`.
    """
    return measure_baselines(Scorers(cases, parser, bertscore_model, paper_metrics, skip))


def measure_baselines(scorers: Scorers) -> dict[str, Measured]:
    """Return the result of `floors` for the cases and settings of `scorers`."""
    cases, training_replies = scorers.cases, scorers.cases.training_replies
    results = {name: scorers.create_result(name) for name in (*BASELINES, HUMAN)}
    replies = {"copy_addressee": [case.addressee["text"] for case in cases.items]}
    if training_replies:
        replies |= _fit_text_baselines(scorers, training_replies, results)
        _fit_act_baseline(scorers, training_replies, results["commonest_act"])
    else:
        results[HUMAN].notes.append("Fitted baselines are left out: there is no train split.")
    if training_replies and "turn_taking" not in scorers.skip:
        indices = training_replies.sample_indices(_MAX_TURN_RULE_REPLIES)
        values, rules = apply_turn_rules(training_replies.get_cases(indices), cases.items)
        results["turn_rule"].values, results["turn_rule"].about["rules"] = values, rules
    for metric, negatives in get_negatives(cases, scorers.skip).items():
        results["random_choice"].values[metric] = [1 / (len(texts) + 1) for texts in negatives]
    if "replies" not in scorers.skip:
        for name, texts in replies.items():
            scorers.score_replies(results[name], texts)
    scorers.score_replies(results[HUMAN], cases.references, is_reference=True)
    return {name: result for name, result in results.items() if result.values or result.acts}


def _fit_text_baselines(
    scorers: Scorers, training_replies: ReplyIndex, results: dict[str, Measured]
) -> dict[str, list[str]]:
    """Add the likelihood and selection baselines to `results`; return the generating ones' text."""
    cases, indices = scorers.cases, training_replies.sample_indices(_MAX_TRAINING_REPLIES)
    texts = training_replies.get_values("text", indices)
    shuffled_texts = random.Random(0).sample(texts, len(texts))
    bits = compute_ngram_bits(shuffled_texts, cases.references)
    results["byte_ngram"].values["bits_per_byte"] = bits

    # A message with several replies is indexed once, with its first.
    parent_texts = training_replies.get_values("text", indices, of_addressee=True)
    reply_by_parent = dict(zip(reversed(parent_texts), reversed(texts), strict=True))
    index, indexed_replies = TfidfIndex(list(reply_by_parent)), list(reply_by_parent.values())
    queries = [case.addressee["text"] for case in cases.items]
    for metric, negatives in get_negatives(cases, scorers.skip).items():
        candidates = [(true, *rest) for true, rest in zip(cases.references, negatives, strict=True)]
        similarities = index.score_candidates(queries, candidates)
        results["copy_addressee"].values[metric] = list(map(compute_selection_credit, similarities))
    return {
        "fixed_sentence": [_build_fixed_sentence(texts)] * len(cases),
        "nearest_reply": [indexed_replies[s.argmax()] for s in index.iterate_similarities(queries)],
    }


def _fit_act_baseline(scorers: Scorers, training_replies: ReplyIndex, result: Measured) -> None:
    indices = training_replies.sample_indices(_MAX_TRAINING_REPLIES)
    act_counts = Counter(filter(None, training_replies.get_values("act", indices)))
    if not act_counts or not any(scorers.cases.acts):
        return
    majority_act, case_count = act_counts.most_common(1)[0][0], len(scorers.cases)
    result.acts = [majority_act] * case_count
    shared_acts = set(act_counts) & set(scorers.parser.acts if scorers.parser else ())
    if shared_acts and not {"forced_acts", "replies"} & scorers.skip:
        forced_acts = assign_forced_acts(shared_acts, case_count)
        result.values["forced_act_agreement"] = [int(act == majority_act) for act in forced_acts]


def _build_fixed_sentence(replies: list[str]) -> str:
    """Return the words that occur in most `replies`, as many as a mean reply has."""
    word_lists = list(map(split_words, replies))
    length = max(1, round(sum(map(len, word_lists)) / len(word_lists)))
    counts = Counter(word for words in word_lists for word in dict.fromkeys(words))
    return " ".join(word for word, _ in counts.most_common(length))
