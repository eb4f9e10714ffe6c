"""Run as a script: load a loopback Hub's repos in a process without hf_mpc or a cache.

Reads a JSON list of [name, function, arguments], and writes each result or traceback by name.
"""

import io
import json
import re
import sys
import tempfile
import traceback
from contextlib import redirect_stdout
from pathlib import Path

import torch

THREAD = [
    {"speaker": "ana", "text": "is the cable loose?", "reply_to": None, "act": None},
    {"speaker": "raj", "text": "use the live cd", "reply_to": 0, "act": "answer"},
]
TRUST = {"trust_remote_code": True}


def compute_logits(model):
    """Return the logits of a fixed input that holds every token, so every embedding counts."""
    ids = torch.arange(model.config.vocab_size, device=model.device)
    ids = torch.cat([ids, ids[: -len(ids) % 64]]).view(-1, 64)
    inputs = {"decoder_input_ids": ids} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model.eval()(input_ids=ids, **inputs).logits[:, -1].tolist()


def generate_greedy(model, tokenizer):
    return model.reply(tokenizer, THREAD, method="greedy")


def run_card_snippet(repo, index, repo_type="model"):
    """Run the Python block at `index` of the repo's card, and return its variables."""
    card = Path(hf_hub_download(repo, "README.md", repo_type=repo_type)).read_text()
    namespace = {}
    exec(re.findall(r"```python\n(.*?)```", card, re.DOTALL)[index], namespace)
    return namespace


def load_as_stock_model(repo):
    """Run the card's chat example, and the stock pipeline, before any remote code is loaded."""
    namespace = run_card_snippet(repo, 1)
    model, chat = namespace["model"], namespace["chat"]
    options = {"tokenizer": namespace["tokenizer"]} if "adapter" in repo else {}  # as the card says
    generated = tf.pipeline("text-generation", model=repo, **options)(chat, max_new_tokens=4)
    return {
        "is_stock_class": type(model) is getattr(tf, type(model).__name__),
        "remote_modules": [name for name in sys.modules if name.startswith("transformers_modules")],
        "pipeline_role": generated[0]["generated_text"][-1]["role"],
        "logits": [compute_logits(model)],
        "replies": [],
    }


def load_stock_adapter_with_peft(repo):
    config = peft.PeftConfig.from_pretrained(repo)
    base = tf.AutoModelForCausalLM.from_pretrained(config.base_model_name_or_path)
    base_logits = compute_logits(base)
    models = [
        peft.AutoPeftModelForCausalLM.from_pretrained(repo),
        peft.PeftModel.from_pretrained(base, repo),
    ]
    return {"base": base_logits, "logits": list(map(compute_logits, models)), "replies": []}


def load_with_auto_classes(repo, task):
    model = tf.AutoModel.from_pretrained(repo, **TRUST)
    tokenizer = tf.AutoTokenizer.from_pretrained(repo, **TRUST)
    run_card_snippet(repo, 0)
    return {
        "class": type(model).__name__,
        "annotators": model.annotators.to_dict(),
        "logits": [
            compute_logits(model),
            compute_logits(getattr(tf, task).from_pretrained(repo, **TRUST)),
        ],
        "replies": [
            generate_greedy(model, tokenizer),
            tf.pipeline(model=repo, **TRUST)(THREAD, method="greedy"),
        ],
    }


def save_and_reload(repo, task):
    with tempfile.TemporaryDirectory() as directory:
        tf.AutoModel.from_pretrained(repo, **TRUST).save_pretrained(directory)
        tf.AutoTokenizer.from_pretrained(repo, **TRUST).save_pretrained(directory)
        models = [getattr(tf, c).from_pretrained(directory, **TRUST) for c in ("AutoModel", task)]
        return {
            "logits": [compute_logits(model) for model in models],
            "replies": [tf.pipeline(model=directory, **TRUST)(THREAD, method="greedy")],
            "code": sorted(path.name for path in Path(directory).glob("*.py")),
        }


def load_with_peft(repo, task):
    auto_class = getattr(peft, task.replace("AutoModel", "AutoPeftModel"))
    base = peft.PeftConfig.from_pretrained(repo).base_model_name_or_path
    base = tf.AutoModel.from_pretrained(base, **TRUST)
    base_logits = compute_logits(base)
    models = [auto_class.from_pretrained(repo, **TRUST), peft.PeftModel.from_pretrained(base, repo)]
    tokenizer = tf.AutoTokenizer.from_pretrained(repo, **TRUST)
    return {
        "base": base_logits,
        "replies": [generate_greedy(model, tokenizer) for model in models],
        "logits": [*map(compute_logits, models), compute_logits(models[1].merge_and_unload())],
    }


def fine_tune(repo, recipe):
    """Run the docs' example of further training."""
    with tempfile.TemporaryDirectory() as directory:
        namespace = {"repo": repo, "out": directory, "threads": [THREAD] * 8}
        before = compute_logits(tf.AutoModel.from_pretrained(repo, **TRUST))
        exec(recipe, namespace)
        saved = tf.AutoModel.from_pretrained(directory, **TRUST)
        return {
            "before": before,
            "trained": compute_logits(namespace["model"]),
            "saved": compute_logits(saved),
        }


def load_dataset_config(repo, config):
    streamed = datasets.load_dataset(repo, config, streaming=True)
    return {
        "loaded": {k: v.to_list() for k, v in datasets.load_dataset(repo, config).items()},
        "streamed": {split: list(rows) for split, rows in streamed.items()},
    }


def run_dataset_card(repo):
    return next(iter(run_card_snippet(repo, 0, "dataset")["threads"]))


def enable_package():
    """Make hf_mpc importable. The jobs after this one can use it."""
    del sys.modules["hf_mpc"]
    return {}


def load_with_package(repo):
    namespace = run_card_snippet(repo, 0)
    model, tokenizer = namespace["model"].cpu().float(), namespace["tokenizer"]
    return {"logits": [compute_logits(model)], "replies": [generate_greedy(model, tokenizer)]}


def run_command(*argv):
    from hf_mpc.cli.main import main

    with redirect_stdout(io.StringIO()) as printed:
        return {"status": main(argv), "printed": printed.getvalue()}


def run_job(function, arguments):
    try:
        return globals()[function](*arguments)
    except Exception:
        return {"error": traceback.format_exc()}


if __name__ == "__main__":
    from guard import Guard

    guard = Guard()
    guard.active = True
    sys.modules["hf_mpc"] = None  # importing it now fails

    import datasets
    import peft
    import transformers as tf
    from huggingface_hub import hf_hub_download

    datasets.config.USE_PARQUET_EXPORT = False
    torch.set_num_threads(1)
    jobs = json.loads(Path(sys.argv[1]).read_text())
    results = {name: run_job(function, arguments) for name, function, arguments in jobs}
    Path(sys.argv[2]).write_text(json.dumps({**results, "refused": guard.refused}))
