"""Save an example of today's formats: python -m tests.formats.example"""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

from hf_mpc import annotate_data, load_model, model_card, prepare, train, train_parser
from hf_mpc.annotators.acts.parser import ActParser
from hf_mpc.data.corpus import load_corpus
from hf_mpc.utils.formats import FORMAT_VERSION
from tests import tiny


def list_saved_families(directory):
    return [family for family in tiny.FAMILIES if (directory / family).exists()]


@torch.no_grad()
def collect_observations(directory):
    """Return what the saved files hold and do. Later releases must find the same."""
    corpus = load_corpus(directory / "data")
    unlabelled = [{**message, "act": None} for message in tiny.THREAD]
    [labels] = ActParser.load(directory / "parser").label([unlabelled])
    exact = {
        "threads": {name: threads.to_list() for name, threads in corpus.splits.items()},
        "pseudonyms": corpus.pseudonyms,
    }
    close = {"parser": [confidence for _, confidence in labels]}
    for family in list_saved_families(directory):
        model, tokenizer = load_model(directory / family)
        *_, example = model.cpu().layout(tokenizer).examples(tiny.THREAD)
        plan = model.plan(tokenizer, tiny.THREAD)
        close[family] = [probability for _, probability in sorted(plan.pop("acts").items())]
        exact[family] = {"prompt": example.prompt, "target": example.target, "plan": plan}
        assert model_card(directory / family, "ana/model").data.eval_results
    return {"exact": exact, "close": close}


def save_example():
    archive = Path(__file__).resolve().with_name(f"version-{FORMAT_VERSION}")
    assert not archive.with_suffix(".tar.xz").exists(), "an example is never replaced"
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # so that the records name no path of this machine
        directory = Path("example")
        prepare(tiny.write_table(Path("table.jsonl"), 40), "threads")
        annotate_data("threads", directory / "data")
        settings = {**tiny.SETTINGS, "max_steps": 20, "batch_size": 8, "learning_rate": 1e-2}
        settings["meta"] = ["questions", "topics", "entities"]
        for family in tiny.FAMILIES:
            base = tiny.save_base(family, Path(family), width=8, positions=256)
            lora = family in ("gpt2", "causal")
            train(
                directory / "data",
                directory / family,
                model=family,
                base=base,
                lora=lora,
                **settings,
            )
        train_parser("threads", directory / "parser", base=str(tiny.save_encoder(Path("encoder"))))
        (directory / "expected.json").write_text(json.dumps(collect_observations(directory)))
        shutil.make_archive(str(archive), "xztar", directory)


if __name__ == "__main__":
    save_example()
