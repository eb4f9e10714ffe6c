"""Find the evaluation threads that a model was trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from hf_mpc.data.corpus import Corpus
from hf_mpc.data.fingerprints import find_overlapping_threads, iterate_threads, load_fingerprints
from hf_mpc.evaluation.systems.model_files import read_run_metadata


@dataclass
class Leakage:
    """The overlap of a split with the training data of some models.

    Attributes:
        rows: The split's threads that any of the models trained on.
        unchecked_models: The models whose training threads are unknown.
        notes: Sentences that report both.
    """

    rows: set[int] = field(default_factory=set)
    unchecked_models: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def find_leakage(models: Iterable[str], corpus: Corpus, split: str) -> Leakage:
    """Compare the split `split` of `corpus` with the fingerprints of `models`.

    Args:
        models: Directories or Hub ids of trained models.
        corpus: The evaluation dataset.
        split: The evaluated split. Whoever asks for "train" gets every thread of it.
    """
    leakage = Leakage()
    for model in models if split != "train" else ():
        threads, fingerprints = corpus.splits[split], load_fingerprints(Path(model).expanduser())
        if fingerprints is not None:
            if rows := find_overlapping_threads(iterate_threads(threads), fingerprints):
                leakage.rows.update(rows)
                leakage.notes.append(
                    f"{model} trained on {len(rows):,} of the {len(threads):,} {split} threads, "
                    "or on part of them; they are left out for every system."
                )
        elif read_run_metadata(model).get("data", {}).get("fingerprint") != corpus.fingerprint:
            leakage.unchecked_models.add(model)
            leakage.notes.append(
                f"{model} was trained on another dataset and has no fingerprints of it, so it may "
                "have seen these threads. To check, evaluate the directory that `train` wrote."
            )
    return leakage
