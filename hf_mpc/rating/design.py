"""Select the items of a rating study, and generate the systems' replies."""

import logging
import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import Cases, load_cases, load_split, sample_cases
from hf_mpc.evaluation.leakage import find_leakage
from hf_mpc.evaluation.systems.base import System
from hf_mpc.evaluation.systems.reply_files import ReplyFile
from hf_mpc.evaluation.systems.trained import TrainedModel
from hf_mpc.generation.options import Decoding
from hf_mpc.rating.study import Item, StudyDesign
from hf_mpc.utils.logging import hide_library_progress_bars

logger = logging.getLogger(__name__)

_OVERSAMPLING = 20  # cases sampled per item, so that enough of them are in different threads


@hide_library_progress_bars()
def create_design(
    systems: list[System], data: str | Path, split: str, limit: int, decoding: dict[str, Any]
) -> StudyDesign:
    """Return a new study's content.

    Args:
        systems: The two systems. The list is emptied, so that one model is in memory at a time.
        data, split: Where the items come from.
        limit: The maximum number of items.
        decoding: The fields of `Decoding` that the user set.
    """
    names, checksums = [s.name for s in systems], [s.checksum for s in systems]
    if checksums[0] == checksums[1]:
        raise MpcError(f"{names[0]} and {names[1]} are the same model; give two that differ")
    if names[0] == names[1]:  # two lambdas, for example
        names = [f"{name} ({number})" for number, name in enumerate(names, 1)]
    cases = _select_cases(systems, data, split, limit)
    if len(cases) < limit:
        logger.info("Found %s threads to rate, with one item each", len(cases))
    texts = [_generate_texts(systems.pop(0), cases, decoding) for _ in names]
    items = [
        Item(
            messages=[dict(message) for message in case.history],
            speaker=case.reply["speaker"],
            to=case.addressee_index,
            replies=(first, second),
        )
        for case, first, second in zip(cases.items, *texts, strict=True)
    ]
    return StudyDesign(
        key=secrets.token_hex(16),
        models=(names[0], names[1]),
        checksums=(checksums[0], checksums[1]),
        data=cases.name,
        settings={"limit": limit, "split": split, **asdict(Decoding.from_options(decoding))},
        items=items,
    )


def contains_items(data: str | Path, design: StudyDesign) -> bool:
    """Return whether the dataset `data` yields every item of `design`."""
    cases = load_cases(data, design.settings["split"], design.settings["limit"] * _OVERSAMPLING)
    keys = {_build_key(c.history, c.reply["speaker"], c.addressee_index) for c in cases.items}
    return all(_build_key(item.messages, item.speaker, item.to) in keys for item in design.items)


def _build_key(messages: Sequence[Mapping[str, Any]], speaker: str, to: int) -> tuple[Any, ...]:
    return speaker, to, *((m["speaker"], m["text"], m["reply_to"]) for m in messages)


def _select_cases(systems: Sequence[System], data: str | Path, split: str, limit: int) -> Cases:
    """Return at most one case per thread, from threads that neither system was trained on.

    No item then shows another's true reply, and the items of the sign test are independent. They
    are shuffled, so that a rater who stops early has rated a random sample.
    """
    corpus = load_split(data, split)
    leakage = find_leakage([s.name for s in systems if isinstance(s, TrainedModel)], corpus, split)
    for note in leakage.notes:
        logger.info("Note: %s", note)
    cases = sample_cases(corpus, data, split, limit * _OVERSAMPLING, leakage.rows)
    if not (candidates := cases.items):
        raise MpcError(f"the models were trained on every {split} thread of {data}; use other data")
    for system in systems:
        if isinstance(system, ReplyFile):  # it may answer a smaller sample
            case_ids = system.read_replies(cases).keys()
            if not (candidates := [case for case in candidates if case.id in case_ids]):
                raise MpcError(
                    f"{system.name} answers none of the sampled cases; answer those of "
                    f"`hf-mpc evaluate --data {data} --split {split} --write-cases FILE`"
                )
    shuffled = random.Random(0).sample(candidates, len(candidates))
    cases_by_thread = {case.thread_id: case for case in shuffled}
    return replace(cases, items=list(cases_by_thread.values())[:limit])


def _generate_texts(system: System, cases: Cases, decoding: dict[str, Any]) -> list[str]:
    logger.info("Generating %s replies with %s", len(cases), system.name)
    replies = system.generate_replies(cases, **decoding)
    for note in system.notes:
        logger.info("Note: %s", note)
    return [reply.text for reply in replies]
