"""Format a run's scores for its log."""

_SCORE_FORMATS = {"loss": ".3f", "perplexity": ".1f", "act_accuracy": ".1%"}


def format_scores(scores: dict[str, float]) -> str:
    """Return the loss, perplexity and act accuracy in `scores` as one line."""
    return ", ".join(
        f"{name.replace('_', ' ')} {scores[name]:{format_spec}}"
        for name, format_spec in _SCORE_FORMATS.items()
        if name in scores
    )
