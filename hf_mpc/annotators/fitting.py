"""Load a dataset's saved annotators, and fit the missing ones on its training split."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import hf_hub_download

from hf_mpc.annotators.collection import Annotators
from hf_mpc.annotators.entities.fitting import fit_entities
from hf_mpc.annotators.questions.fitting import fit_questions, is_svm_better_than_rules
from hf_mpc.annotators.sampling import sample_threads
from hf_mpc.annotators.topics.fitting import DEFAULT_TOPIC_COUNT, fit_topics
from hf_mpc.annotators.turn_taking.fitting import fit_turn_taking
from hf_mpc.annotators.vocabulary import build_documents, mark_as_filtered, remove_identifiers
from hf_mpc.data.corpus import Corpus
from hf_mpc.utils.formats import ANNOTATORS_FILE, read_json, wrap_field_errors
from hf_mpc.utils.hub_errors import translate_hub_errors

MAX_MESSAGES = 150_000


def load_or_fit_annotators(
    corpus: Corpus,
    *,
    questions: bool,
    topics: bool,
    entities: bool,
    turn_taking: bool = True,
    seed: int = 0,
) -> Annotators:
    """Return annotators with the components whose keyword is true.

    A component that `annotate` saved in `corpus` is reused; the others are fitted with `seed`.
    """
    flags = {
        "questions": questions,
        "topics": topics,
        "entities": entities,
        "turn_taking": turn_taking,
    }
    names = [name for name, is_requested in flags.items() if is_requested]
    saved = load_saved_components(corpus)
    fitted = fit_components(corpus, [name for name in names if name not in saved], seed=seed)
    return Annotators({name: saved[name] for name in names if name in saved} | fitted)


def fit_components(
    corpus: Corpus,
    names: Sequence[str],
    *,
    topic_count: int | Literal["auto"] = DEFAULT_TOPIC_COUNT,
    seed_terms: Sequence[str] = (),
    seed: int = 0,
) -> dict[str, Any]:
    """Return the components in `names`, fitted on the training split of `corpus`.

    A component is empty if there is too little data for it; `Annotators` then applies rules.
    """
    threads = sample_threads(corpus, "train", max_messages=MAX_MESSAGES, seed=seed) if names else []
    documents = build_documents(threads) if {"topics", "entities"} & set(names) else []
    fitters: dict[str, Callable[[], Any]] = {
        "questions": lambda: fit_questions(threads) if is_svm_better_than_rules(threads) else None,
        "topics": lambda: fit_topics(documents, topic_count, seed),
        "entities": lambda: fit_entities(documents, seed_terms),
        "turn_taking": lambda: fit_turn_taking(threads, seed),
    }
    # The JSON round trip makes training use exactly the values that a model repo stores.
    return json.loads(json.dumps(mark_as_filtered({name: fitters[name]() for name in names})))


def load_saved_components(corpus: Corpus) -> dict[str, Any]:
    """Return the components in the annotators.json of `corpus`, or {} if it has no such file."""
    if "annotators" not in corpus.metadata:
        return {}
    if corpus.directory:
        path = corpus.directory / ANNOTATORS_FILE
    else:
        repo_id = str(corpus.hub_id)
        with translate_hub_errors(repo_id):
            path = Path(hf_hub_download(repo_id, ANNOTATORS_FILE, repo_type="dataset"))
    with wrap_field_errors(path):
        return remove_identifiers(Annotators.from_dict(read_json(path)).parts)
