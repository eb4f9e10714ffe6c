"""A few plain sentences that follow from the paired intervals."""

from collections.abc import Iterator, Sequence

from hf_mpc.evaluation.metrics import METRICS
from hf_mpc.evaluation.options import BASE_PREFIX, HUMAN
from hf_mpc.evaluation.results import MIN_RELIABLE_THREAD_COUNT, Results

_MIN_THREAD_COUNT = 10  # below this, the verdict makes no claim
_FAULTS = {
    "memorization_rate": "copies the training data",
    "repeat_rate": "repeats itself",
    "echo_rate": "echoes the message that it answers",
}


def write_verdict(results: Results) -> list[str]:
    """Return the verdict's statements, most important first."""
    if results.thread_count < _MIN_THREAD_COUNT:
        return [
            f"The sample is too small to say which system is best, or whether any beats a "
            f"baseline: evaluate on at least {MIN_RELIABLE_THREAD_COUNT} threads, not "
            f"{results.thread_count}."
        ]
    statements = [
        *_compare_likelihoods(results),
        *_compare_with_bases(results),
        *_compare_texts(results),
        *_compare_with_baselines(results),
        *_report_faults(results),
    ]
    if results.thread_count < MIN_RELIABLE_THREAD_COUNT:
        statements.append(
            f"With only {results.thread_count} threads the intervals are rough; confirm this on "
            f"at least {MIN_RELIABLE_THREAD_COUNT}."
        )
    return statements or ["No baseline has any of the measured metrics, so there is no verdict."]


def find_leader(results: Results) -> str:
    """Return the best of the systems that the user named, by the most decisive metric."""
    names = _list_named_systems(results)
    metrics = filter(None, [*results.primary_metrics[:1], results.text_metric])
    return next(
        (name for metric in metrics for name in results.rank_names(names, metric)), names[0]
    )


def _compare_likelihoods(results: Results) -> Iterator[str]:
    metric, labels = "bits_per_byte", results.labels
    ranking = results.rank_names(results.systems, metric)
    if not ranking:
        return
    best, *others = ranking
    value = f"{results.get_value(best, metric):.3f} bits per byte"
    if not others:
        comparison = ""
        if baseline := results.get_best_baseline(metric):
            comparison = (
                f", {_describe_reduction(results, best, baseline)} than an n-gram model "
                f"({_describe_difference(results, best, baseline, metric)})"
            )
        yield f"{labels[best]} predicts the true replies with {value}{comparison}."
        return
    if tied := [name for name in others if results.get_outcome(best, name, metric) < 1]:
        yield (
            f"The sample is too small to say whether {labels[best]}, at {value}, predicts the true "
            f"replies better than {_join_words([labels[name] for name in tied], 'or')} "
            f"({_describe_difference(results, best, tied[0], metric)})."
        )
    else:
        yield (
            f"{labels[best]} predicts the true replies best: {value}, "
            f"{_describe_reduction(results, best, others[0])} than {labels[others[0]]}, the next "
            f"best ({_describe_difference(results, best, others[0], metric)})."
        )
    for other in results.systems:
        lost = [m for m in results.primary_metrics if results.get_outcome(best, other, m) < 0]
        if lost and other != results.base_names.get(best):
            yield f"However, {labels[other]} beats {labels[best]} on {_join_metrics(lost)}."


def _compare_with_bases(results: Results) -> Iterator[str]:
    metric = "bits_per_byte"
    for name, base_name in results.base_names.items():
        if metric not in results.scores[name]:
            continue
        outcome, label = results.get_outcome(name, base_name, metric), results.labels[name]
        difference = _describe_difference(results, name, base_name, metric)
        if outcome:
            change = _describe_reduction(results, name, base_name)
            yield (
                f"Fine-tuning {'beat' if outcome > 0 else 'lost to'} prompting the base: {label} "
                f"needs {change} bits per byte ({difference})."
            )
        else:
            yield f"The sample does not show that {label} beats its prompted base ({difference})."


def _compare_texts(results: Results) -> Iterator[str]:
    """Compare by generated text, which is all that some systems offer."""
    labels, metric = results.labels, results.text_metric
    text_only = [name for name in results.systems if "perplexity" not in results.scores[name]]
    if results.judgement:
        yield from _report_judgement(results)
    elif metric and text_only and len(ranking := results.rank_names(results.systems, metric)) > 1:
        best, *others = ranking
        tied = [name for name in others if results.get_outcome(best, name, metric) < 1]
        rival = (tied or others)[0]
        comparison = (
            f"but the sample cannot separate it from {_join_words([labels[n] for n in tied], 'or')}"
            if tied
            else f"ahead of {labels[rival]}"
        )
        yield (
            f"Only the text of {_join_words([labels[name] for name in text_only])} can be scored. "
            f"By {METRICS[metric].label}, which is weak evidence, {labels[best]} leads, "
            f"{comparison} ({_describe_difference(results, best, rival, metric)}); --judge or "
            "`hf-mpc rate` gives a better comparison."
        )


def _report_judgement(results: Results) -> Iterator[str]:
    assert results.judgement
    clauses = []
    for preference in results.judgement.preferences:
        first, second = results.labels[preference.first], results.labels[preference.second]
        value, low, high = (preference.win_rate[key] or 0.0 for key in ("value", "low", "high"))
        if preference.win_rate["low"] is None or low <= 0.5 <= high:
            clauses.append(f"cannot separate {first} from {second} (win rate {value:.0%})")
            continue
        if high < 0.5:
            first, second, value, low, high = second, first, 1 - value, 1 - high, 1 - low
        clauses.append(
            f"prefers {first} to {second} (win rate {value:.0%}, {low:.0%} to {high:.0%})"
        )
    if clauses:
        yield f"The model judge {_join_words(clauses)}; this is model-labelled."
    if agreement := results.judgement.agreement:
        rate, rating_count = agreement["rate"], agreement["ratings"]
        yield f"The judge agrees with {rate:.0%} of {rating_count:,} human ratings."


def _compare_with_baselines(results: Results) -> Iterator[str]:
    for name in sorted(_list_named_systems(results), key=find_leader(results).__ne__):
        metrics = [m for m in results.primary_metrics if m in results.scores[name]]
        if "perplexity" not in results.scores[name] and results.text_metric:
            metrics.append(results.text_metric)
        outcomes = {metric: results.get_baseline_outcome(name, metric) for metric in metrics}
        won, lost, tied = ([m for m in metrics if outcomes[m] == x] for x in (1, -1, 0))
        clauses = [f"beats every baseline on {_join_metrics(won)}"] if won else []
        for metric in lost:
            baselines = results.list_baselines(metric, name)
            winner = next(b for b in baselines if results.get_outcome(name, b, metric) < 0)
            values = (
                METRICS[metric].format_value(results.get_value(n, metric)) for n in (name, winner)
            )
            clauses.append(
                f'loses to the baseline "{results.labels[winner]}" on {_join_metrics([metric])} '
                f"({' against '.join(values)})"
            )
        if tied:
            clauses.append(
                f"is not clearly better than the best baseline on {_join_metrics(tied, 'or')}"
            )
        if clauses:
            yield f"{results.labels[name]} {'; it '.join(clauses)}."


def _report_faults(results: Results) -> Iterator[str]:
    for name in _list_named_systems(results):
        clauses = [
            f"{fault} in {results.get_value(name, metric):.0%} of its replies (people: "
            f"{results.get_value(HUMAN, metric):.0%})"
            for metric, fault in _FAULTS.items()
            if results.get_sign(name, HUMAN, metric) > 0
        ]
        if clauses:
            yield f"{results.labels[name]} {_join_words(clauses)}."


def _list_named_systems(results: Results) -> list[str]:
    return [name for name in results.systems if not name.startswith(BASE_PREFIX)]


def _describe_difference(results: Results, a: str, b: str, metric: str) -> str:
    difference = results.get_difference(a, b, metric)
    assert difference
    value = METRICS[metric].format_value(difference["value"], "+")
    return f"difference {value}, 95% interval {METRICS[metric].format_interval(difference, '+')}"


def _describe_reduction(results: Results, a: str, b: str) -> str:
    ratio = results.get_value(a, "bits_per_byte") / results.get_value(b, "bits_per_byte")
    return f"{abs(1 - ratio):.1%} {'fewer' if ratio < 1 else 'more'}"


def _join_metrics(metrics: Sequence[str], conjunction: str = "and") -> str:
    labels = [METRICS[metric].label for metric in metrics]
    return _join_words([x if x[:2].isupper() else x.lower() for x in labels], conjunction)


def _join_words(words: Sequence[str], conjunction: str = "and") -> str:
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
