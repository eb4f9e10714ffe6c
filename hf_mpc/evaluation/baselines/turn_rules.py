"""Fixed rules for the next speaker and the addressee, the baseline for turn taking."""

from collections.abc import Callable, Sequence

from hf_mpc.evaluation.cases import Case


def _find_previous_other_speaker(case: Case) -> str | None:
    speakers = (message["speaker"] for message in reversed(case.history))
    last_speaker = next(speakers)
    return next((speaker for speaker in speakers if speaker != last_speaker), None)


def _find_last_addressed_speaker(case: Case) -> str | None:
    parent_index = case.thread[case.index - 1]["reply_to"]
    return None if parent_index is None else case.thread[parent_index]["speaker"]


def _find_latest_index(case: Case, matches: Callable[[int], bool]) -> int:
    """Return the latest index before the reply that `matches`, or else the previous message's."""
    return next(filter(matches, reversed(range(case.index))), case.index - 1)


def _find_latest_other_message(case: Case) -> int:
    return _find_latest_index(case, lambda i: case.thread[i]["speaker"] != case.reply["speaker"])


def _find_latest_reply_to_speaker(case: Case) -> int:
    def is_reply_to_speaker(index: int) -> bool:
        parent = case.thread[index]["reply_to"]
        return parent is not None and case.thread[parent]["speaker"] == case.reply["speaker"]

    return _find_latest_index(case, is_reply_to_speaker)


# By metric and description, whether the rule is correct for a case. None predicts a newcomer.
_RULES: dict[str, dict[str, Callable[[Case], bool]]] = {
    "speaker_accuracy": {
        "the speaker before the last one": lambda c: c.matches_speaker(
            _find_previous_other_speaker(c)
        ),
        "the speaker who was last addressed": lambda c: c.matches_speaker(
            _find_last_addressed_speaker(c)
        ),
        "the last speaker": lambda c: c.matches_speaker(c.thread[c.index - 1]["speaker"]),
        "the opening post's author": lambda c: c.matches_speaker(c.thread[0]["speaker"]),
        "a newcomer": lambda c: c.matches_speaker(None),
    },
    "addressee_accuracy": {
        "the previous message": lambda c: c.addressee_index == c.index - 1,
        "the latest message by someone else": lambda c: (
            c.addressee_index == _find_latest_other_message(c)
        ),
        "the latest reply to the speaker": lambda c: (
            c.addressee_index == _find_latest_reply_to_speaker(c)
        ),
        "the opening post": lambda c: c.addressee_index == 0,
    },
}


def apply_turn_rules(
    training_cases: Sequence[Case], cases: Sequence[Case]
) -> tuple[dict[str, list[int]], dict[str, str]]:
    """Apply to `cases` the rules that are correct most often on `training_cases`.

    Returns:
        By metric, 1 or 0 for each case; and by metric, the selected rule's description.
    """
    values, descriptions = {}, {}
    for metric, rules in _RULES.items():
        correct_counts = {name: sum(map(rule, training_cases)) for name, rule in rules.items()}
        descriptions[metric] = best = max(correct_counts, key=correct_counts.__getitem__)
        values[metric] = [int(rules[best](case)) for case in cases]
    return values, descriptions
