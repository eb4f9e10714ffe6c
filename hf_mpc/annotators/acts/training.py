"""Train a dialogue-act parser (discourse paper, section 4.2) on any threads with acts."""

import json
import tempfile
from math import inf
from pathlib import Path
from typing import Any

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    DataCollatorWithPadding,
    PrinterCallback,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

from hf_mpc.annotators.acts.inputs import (
    PADDING_MULTIPLE,
    ActExamples,
    collect_examples,
    tokenize_pairs,
)
from hf_mpc.annotators.acts.parser import ActParser
from hf_mpc.annotators.acts.scores import predict_baseline_acts, score_predictions
from hf_mpc.annotators.sampling import sample_threads
from hf_mpc.data.corpus import load_corpus
from hf_mpc.errors import MpcError
from hf_mpc.utils.atomic_io import atomic_directory
from hf_mpc.utils.devices import select_device, supports_bf16
from hf_mpc.utils.formats import CARD_FILE, FORMAT_VERSION, PARSER_METADATA_FILE
from hf_mpc.utils.hub_errors import translate_hub_errors
from hf_mpc.utils.logging import create_progress_bar, hide_library_progress_bars
from hf_mpc.utils.markdown import render_template

DEFAULT_BASE = "distilbert/distilbert-base-uncased"
_MAX_MESSAGES = 1_000_000
# The fraction of each act's log frequency that is subtracted from its logit. This value raises the
# recall of rare acts and costs no accuracy on held-out Molweni dialogues.
_PRIOR_DISCOUNT = 0.25
_MIN_CALIBRATION_EXAMPLES = 50


@hide_library_progress_bars()
def train_parser(
    data: str | Path,
    out: str | Path,
    *,
    base: str = DEFAULT_BASE,
    epochs: float = 3,
    learning_rate: float = 6e-5,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Fine-tune an encoder on the acts of a dataset, and save it as a Hub model directory.

    Args:
        data: A prepared directory, a Hub dataset or a table. Model-labelled acts are ignored.
        out: The output directory.
        base: The directory or Hub id of the encoder.
        epochs: The number of passes over the training split.
        learning_rate: The encoder's peak learning rate; the classification head's is ten times it.
        seed: The random seed.
        overwrite: Whether to replace an earlier output in `out`.

    Returns:
        The content of parser.json, which includes the scores of the parser and its baselines.
    """
    if not (0 < epochs < inf and 0 < learning_rate < inf):
        raise MpcError(
            f"--epochs is {epochs} and --learning-rate is {learning_rate}; both must be above 0 "
            "and finite"
        )
    with atomic_directory(
        Path(out), overwrite=overwrite, marker=PARSER_METADATA_FILE, inputs=[data, base]
    ) as staging:
        corpus = load_corpus(data)
        threads = sample_threads(corpus, "train", max_messages=_MAX_MESSAGES)
        train = collect_examples(threads)
        acts = sorted(set(train.acts))
        if len(acts) < 2:
            raise MpcError(
                f"a parser needs two or more different acts, and the train split of {data} has "
                f"{len(acts)} (model-labelled ones do not count); fill in an `act` column"
            )
        examples = {"train": train}
        for split in ("validation", "test"):
            split_threads = sample_threads(corpus, split, max_messages=_MAX_MESSAGES)
            examples[split] = collect_examples(split_threads, excluded=train.pairs)

        set_seed(seed)
        labels_openings = any(m["act"] and m["reply_to"] is None for t in threads for m in t)
        parser = _create_parser(base, acts, labels_openings)
        _fine_tune_parser(parser, train, epochs, learning_rate, seed)
        temperature = _calibrate_parser(parser, train, examples["validation"])
        # The metadata is published with the parser, and a local directory's name can be private.
        metadata = {
            "format_version": FORMAT_VERSION,
            "base": "a local model" if Path(base).expanduser().exists() else base,
            "data": corpus.hub_id or "a local dataset",
            "data_fingerprint": corpus.fingerprint,
            "pseudonyms": corpus.pseudonyms,
            "acts": acts,
            "labels_openings": labels_openings,
            "settings": {"epochs": epochs, "learning_rate": learning_rate, "seed": seed},
            "temperature": temperature,
            "examples": {split: len(pairs) for split, (pairs, _) in examples.items()},
            **_evaluate_parser(parser, examples),
        }
        _save_parser(parser, metadata, staging)
    return metadata


def _create_parser(base: str, acts: list[str], labels_openings: bool) -> ActParser:
    with translate_hub_errors(str(base)):
        tokenizer = AutoTokenizer.from_pretrained(base)
        if tokenizer.pad_token is None:
            raise MpcError(f"{base} has no padding token; use an encoder such as {DEFAULT_BASE}")
        model = AutoModelForSequenceClassification.from_pretrained(
            base,
            id2label=dict(enumerate(acts)),
            label2id={act: index for index, act in enumerate(acts)},
            ignore_mismatched_sizes=True,
            dtype=torch.float32,
        )
    return ActParser(model, tokenizer, labels_openings)


class _ProgressCallback(TrainerCallback):
    """Advances `progress_bar` by one for each optimizer step."""

    def __init__(self, progress_bar: Any) -> None:
        self._progress_bar = progress_bar

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self._progress_bar.total = state.max_steps
        self._progress_bar.update()


def _fine_tune_parser(
    parser: ActParser, train: ActExamples, epochs: float, learning_rate: float, seed: int
) -> None:
    model, device = parser.model, select_device()
    # With frozen embeddings, words absent from the training data stay comparable with the others.
    model.get_input_embeddings().requires_grad_(False)
    encoder = [p for p in model.base_model.parameters() if p.requires_grad]
    head = [p for n, p in model.named_parameters() if not n.startswith(model.base_model_prefix)]
    groups: list[dict[str, Any]] = [{"params": encoder}, {"params": head, "lr": 10 * learning_rate}]
    dataset = [
        {**encoding, "labels": model.config.label2id[act]}
        for encoding, act in zip(
            tokenize_pairs(parser.tokenizer, train.pairs), train.acts, strict=True
        )
    ]
    with (
        tempfile.TemporaryDirectory() as output_directory,
        create_progress_bar("Training", "step") as progress_bar,
    ):
        arguments = TrainingArguments(
            output_directory,
            num_train_epochs=epochs,
            per_device_train_batch_size=16,
            warmup_steps=0.1,
            bf16=supports_bf16(device),
            use_cpu=device.type == "cpu",
            train_sampling_strategy="group_by_length",
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            seed=seed,
        )
        trainer = Trainer(
            model.to(arguments.device),
            arguments,
            data_collator=DataCollatorWithPadding(
                parser.tokenizer, pad_to_multiple_of=PADDING_MULTIPLE
            ),
            train_dataset=dataset,
            optimizers=(torch.optim.AdamW(groups, lr=learning_rate, fused=True), None),
            callbacks=[_ProgressCallback(progress_bar)],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise MpcError(f"training diverged with --learning-rate {learning_rate}; use a lower value")


@torch.no_grad()
def _calibrate_parser(parser: ActParser, train: ActExamples, validation: ActExamples) -> float:
    """Fold the prior discount and a temperature into the output layer; return the temperature.

    transformers alone then gives the same probabilities as `ActParser`.
    """
    act_ids = parser.model.config.label2id
    output_layer = [m for m in parser.model.modules() if isinstance(m, torch.nn.Linear)][-1]
    if output_layer.bias is not None:
        counts = torch.tensor([act_ids[act] for act in train.acts]).bincount()
        output_layer.bias.sub_(_PRIOR_DISCOUNT * counts.log().to(output_layer.bias))
    examples = [
        (pair, act_ids[act]) for pair, act in zip(*validation, strict=True) if act in act_ids
    ]
    if len(examples) < _MIN_CALIBRATION_EXAMPLES:
        return 1.0
    logits = parser.logits([pair for pair, _ in examples])
    targets = torch.tensor([act_id for _, act_id in examples])
    temperature = min(
        (step / 20 for step in range(10, 81)),
        key=lambda value: float(torch.nn.functional.cross_entropy(logits / value, targets)),
    )
    for parameter in output_layer.parameters():
        parameter.div_(temperature)
    return temperature


def _evaluate_parser(parser: ActParser, examples: dict[str, ActExamples]) -> dict[str, Any]:
    """Return the scores on the test split, or on the validation split if there is no test data."""
    split = "test" if examples["test"].pairs else "validation"
    held_out, acts = examples[split], parser.acts
    if not held_out.pairs:
        return {"scored_on": None, "scores": {}}
    predictions = {
        "parser": [acts[act_id] for act_id in parser.logits(held_out.pairs).argmax(-1).tolist()],
        **predict_baseline_acts(examples["train"], examples["validation"], held_out),
    }
    scores = {name: score_predictions(values, held_out) for name, values in predictions.items()}
    return {"scored_on": split, "scores": scores}


def _save_parser(parser: ActParser, metadata: dict[str, Any], directory: Path) -> None:
    parser.model.save_pretrained(directory)
    parser.tokenizer.save_pretrained(directory)
    card = render_template(Path(__file__).with_name("card.md.jinja"), **metadata)
    (directory / CARD_FILE).write_text(card, encoding="utf-8")
    content = json.dumps(metadata, indent=2) + "\n"
    (directory / PARSER_METADATA_FILE).write_text(content, encoding="utf-8")
