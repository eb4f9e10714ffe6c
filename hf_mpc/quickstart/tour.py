"""Train on the sample, and show the model's replies to a thread that it has not seen."""

import json
import tempfile
from pathlib import Path
from typing import Any

from hf_mpc.data.corpus import load_corpus
from hf_mpc.data.pipeline import prepare
from hf_mpc.generation.display import format_message
from hf_mpc.models.families.causal import CAUSAL
from hf_mpc.models.loading import load_model
from hf_mpc.schema import check_thread
from hf_mpc.training.run import train
from hf_mpc.utils.atomic_io import write_recorded_text
from hf_mpc.utils.formats import RUN_METADATA_FILE

SAMPLE = Path(__file__).with_name("sample")
# The time limit keeps the tour at about five minutes on a slow CPU; faster ones finish the epochs.
_SETTINGS = {"lora": True, "epochs": 3, "max_minutes": 3, "batch_size": 16, "act_weight": 3}
_SCORING_SETTINGS = {"validations": 1, "validation_replies": 30, "test_replies": 30}
_HISTORY_LENGTH = 2  # messages of the held-out thread
_FORCED_ACTS = ("answer", "question", "appreciation", "agreement", "disagreement")
_THREAD_FILE = "thread.json"


def run_quickstart(out: str | Path, base: str | None = None, **settings: Any) -> str:
    """Train `base` with LoRA on the sample, save it to `out`, and return its replies as text.

    Args:
        base: By default the causal family's small base, also on a GPU.
        settings: Further arguments of `train`.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        data = Path(temporary_directory, "sample")
        prepare(sorted(SAMPLE.glob("*.jsonl")), data)
        settings = {**_SETTINGS, **_SCORING_SETTINGS, **settings}
        train(data, out, base=base or CAUSAL.default_base, **settings)
        thread = check_thread(load_corpus(data).splits["test"][0]["messages"][:_HISTORY_LENGTH])
    thread_json = json.dumps(thread, indent=2) + "\n"
    write_recorded_text(Path(out), _THREAD_FILE, thread_json, marker=RUN_METADATA_FILE)

    model, tokenizer = load_model(out)
    header = {"speaker": thread[0]["speaker"], "to": len(thread) - 1}
    [planned] = model.reply(tokenizer, thread, **header)
    acts = [act for act in _FORCED_ACTS if act != planned["act"]]
    forced = model.reply(tokenizer, [thread] * len(acts), act=acts, **header)
    sections = {
        "A thread that the model was not trained on": thread,
        "Its reply, with the act that it planned": [planned],
        "With other acts forced": [reply for [reply] in forced],
    }
    lines = []
    for title, messages in sections.items():
        lines += ["", f"{title}:", *(f"  {format_message(message)}" for message in messages)]
    command = f"hf-mpc reply {out} {Path(out, _THREAD_FILE)} --act question -n 3"
    return "\n".join([*lines, "", f"Now try: {command}"])
