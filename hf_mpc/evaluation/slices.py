"""Subsets of the cases, which show where a system fails."""

from collections.abc import Callable, Sequence

from hf_mpc.evaluation.cases import Case

SLICE_LABELS = {
    "thread_length": "Messages before the reply",
    "speaker_count": "Speakers before the reply",
    "role": "Role of the speaker",
    "act": "Act of the true reply",
    "link_origin": "Origin of the reply link",
}
_MAX_SLICE_COUNT = 20  # of one dimension; smaller slices are merged
_Key = tuple[int, str]  # a sort order and a name


def split_into_slices(cases: Sequence[Case]) -> dict[str, dict[str, list[int]]]:
    """Return the indices of `cases` by dimension and slice, for dimensions with two or more."""
    key_functions: dict[str, Callable[[Case], _Key]] = {
        "thread_length": lambda case: _find_bin(case.index, (1, 2, 5, 10)),
        "speaker_count": lambda case: _find_bin(_count_speakers(case), (1, 2, 3, 5)),
        "role": lambda case: _get_field(case, "role"),
        "act": lambda case: _get_field(case, "act"),
        "link_origin": lambda case: _get_field(case, "link_origin"),
    }
    dimensions = {}
    for dimension, get_key in key_functions.items():
        groups: dict[_Key, list[int]] = {}
        for index, case in enumerate(cases):
            groups.setdefault(get_key(case), []).append(index)
        keys = sorted(groups, key=lambda key: (key[0], -len(groups[key]), key[1]))
        slices = {key[1]: groups[key] for key in keys[:_MAX_SLICE_COUNT]}
        if rest := sorted(index for key in keys[_MAX_SLICE_COUNT:] for index in groups[key]):
            slices["(others)"] = rest
        if len(slices) > 1:
            dimensions[dimension] = slices
    return dimensions


def _count_speakers(case: Case) -> int:
    return len({message["speaker"] for message in case.history})


def _get_field(case: Case, field: str) -> _Key:
    value = case.reply.get(field)
    return (0, str(value)) if value else (1, "(none)")


def _find_bin(count: int, lower_bounds: tuple[int, ...]) -> _Key:
    low = max(bound for bound in lower_bounds if bound <= count)
    high = min((bound - 1 for bound in lower_bounds if bound > count), default=None)
    return low, f"{low} or more" if high is None else str(
        low
    ) if low == high else f"{low} to {high}"
