"""Score a run's initial model on the run's own test replies.

python benchmarks/before_training.py RUN DATA
"""

import json
import sys
from pathlib import Path

import torch

from hf_mpc import TrainConfig
from hf_mpc.data.corpus import load_corpus
from hf_mpc.scoring.validation import iterate_reply_groups, sum_scores, summarize_totals
from hf_mpc.training.progress import format_scores
from hf_mpc.training.run import build_initial_model
from hf_mpc.utils.devices import select_device
from hf_mpc.utils.formats import RUN_METADATA_FILE


def main(run_directory: str, data: str) -> None:
    metadata = json.loads(Path(run_directory, RUN_METADATA_FILE).read_text())
    corpus, device = load_corpus(data), select_device()
    if corpus.fingerprint != metadata["data"]["fingerprint"]:
        sys.exit(f"{run_directory} was not trained on {data}")
    config = TrainConfig(**metadata["settings"] | {"lora": False, "qlora": False})
    model, prompt_format = build_initial_model(config, corpus, device)
    test_groups = iterate_reply_groups(prompt_format, corpus.splits["test"], config.test_replies)
    with torch.autocast(device.type, torch.bfloat16, metadata["hardware"]["precision"] == "bf16"):
        totals = sum_scores(model.eval().to(device), prompt_format, test_groups)
    print(f"Before: {format_scores(summarize_totals(totals))}")
    print(f"After: {format_scores(metadata['scores']['test'])}")


if __name__ == "__main__":
    main(*sys.argv[1:])
