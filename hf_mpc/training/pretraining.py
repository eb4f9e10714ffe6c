"""Domain pre-training: continue GPT-2's language modelling on the text of a corpus."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from transformers import GPT2Config, GPT2LMHeadModel, set_seed

from hf_mpc.annotators.collection import Annotators
from hf_mpc.data.corpus import Corpus, load_corpus
from hf_mpc.errors import MpcError
from hf_mpc.models.configuration import ConversationFields
from hf_mpc.models.merged_adapters import MERGED_ADAPTERS_KEY
from hf_mpc.prompts.base import PromptFormat
from hf_mpc.prompts.example import Example, LabelType
from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.schema import Message
from hf_mpc.scoring.prefix_groups import PrefixGroup, build_prefix_group
from hf_mpc.training.base_model import build_model, load_base_config
from hf_mpc.training.config import make_config
from hf_mpc.training.distributed import get_rank, use_training_device
from hf_mpc.training.encoding import encode_split
from hf_mpc.training.lora import add_adapter, merge_adapter
from hf_mpc.training.metadata import PRETRAINING_METADATA_FILE, describe_base, describe_run
from hf_mpc.training.run_directory import RunDirectory
from hf_mpc.training.trainer import ThreadTrainer
from hf_mpc.utils.devices import select_precision
from hf_mpc.utils.logging import hide_library_progress_bars

logger = logging.getLogger(__name__)

_DEFAULT_SETTINGS = {"meta": [], "context": "turns", "setting": "D2"}
_DEFAULT_PASSAGE_LENGTH = 512
# Corpora differ in spacing, case, the name that opens a message, and placeholders such as URL.
_IGNORED_TEXT = re.compile(r"\b(user\d+|someone|url|filepath|emoji)\b|\S*/\S+|[\W_]")


@hide_library_progress_bars()
def pretrain(
    data: str | Path,
    out: str | Path,
    *,
    exclude: Sequence[str | Path] = (),
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Train GPT-2 on all text of a training split, and write a base for `train`.

    Args:
        data: A prepared dataset directory, a Hub dataset id or a table.
        out: The base model directory to write.
        exclude: Datasets whose messages, in any split, must not be trained on.
        overwrite: Replace an earlier base in `out`, or restart an unfinished run that differs.
        settings: Fields of `TrainConfig`. A batch counts passages of `max_source_length` tokens.

    Returns:
        The run's metadata, which is also saved as pretraining.json.
    """
    config = make_config(**{**_DEFAULT_SETTINGS, **settings, "model": "gpt2"})
    config.max_source_length = passage_length = config.max_source_length or _DEFAULT_PASSAGE_LENGTH
    excluded_sources = [exclude] if isinstance(exclude, str | Path) else exclude
    inputs = [data, config.base, *excluded_sources]
    run_directory = RunDirectory(
        Path(out).expanduser(), overwrite, PRETRAINING_METADATA_FILE, inputs
    )
    with use_training_device(config.device) as device, run_directory.lock():
        load_base_config(config)  # reports a wrong base before the data is read
        corpus = load_corpus(data)
        excluded_corpora = [load_corpus(source) for source in excluded_sources]
        set_seed(config.seed)
        spec = PromptSpec(style="causal", context="turns", max_source_length=passage_length)
        precision = select_precision(config.precision, device)
        model, prompt_format = build_model(
            config, spec, Annotators(), corpus.pseudonyms, precision, device
        )
        base_metadata = describe_base(config)
        excluded_fingerprints = [other.fingerprint for other in excluded_corpora]
        data_fingerprint = " ".join([corpus.fingerprint, *excluded_fingerprints])
        checkpoint = run_directory.open_checkpoint(config, model, data_fingerprint)
        if config.lora:
            model = add_adapter(model, prompt_format, config)

        counts = Counter(kept=0, excluded=0)
        iterate_passages = partial(
            _iterate_passages, prompt_format, _collect_message_keys(excluded_corpora)
        )
        if "train" in corpus.splits:
            file = run_directory.scratch_directory / f"{get_rank()}.arrow"
            groups = encode_split(corpus.splits["train"], partial(iterate_passages, counts), file)
        if not counts["kept"]:
            raise MpcError(f"{data} has no training text that is not excluded; use other data")
        logger.info("%s", "{kept:,} training messages ({excluded:,} excluded)".format(**counts))
        validation_groups = _encode_validation(corpus, iterate_passages, config.validation_replies)
        trainer = ThreadTrainer(
            model, prompt_format, config, groups, validation_groups, checkpoint, device
        )
        trainer.fit()
        metadata = describe_run(trainer, corpus, base_metadata) | {
            "model_class": "GPT2LMHeadModel",
            "messages": dict(counts),
            "exclude": excluded_fingerprints,
        }

        if get_rank() == 0:
            with run_directory.write_output(metadata) as staging_directory:
                model = merge_adapter(model) if config.lora else model
                _convert_to_stock_model(model).save_pretrained(staging_directory)
                prompt_format.tokenizer.save_pretrained(staging_directory)
    logger.info(
        "Saved to %s. Fine-tune it with: hf-mpc train DATA --model gpt2 --base %s --out DIR",
        *(out, out),
    )
    return metadata


def _normalize_text(text: str) -> str:
    return _IGNORED_TEXT.sub("", text.casefold())


def _collect_message_keys(corpora: list[Corpus]) -> set[str]:
    splits = (threads for corpus in corpora for threads in corpus.splits.values())
    threads = (messages for split in splits for messages in split["messages"])
    return {_normalize_text(message["text"]) for messages in threads for message in messages} - {""}


def _iterate_passages(
    prompt_format: PromptFormat,
    excluded_keys: set[str],
    counts: Counter[str],
    messages: list[Message],
) -> Iterator[list[Example]]:
    """Encode a thread as `text [eos] text [eos]`, with a label for every token."""
    passage_length, end_id, ids = prompt_format.spec.max_source_length, prompt_format.end, []
    for message in messages:
        text = message["text"]
        is_excluded = _normalize_text(text) in excluded_keys
        counts["excluded" if is_excluded else "kept"] += 1
        if not is_excluded:
            ids += [*prompt_format.encode(text, limit=len(text.encode()) + 1), end_id]
    for start in range(0, len(ids), passage_length):
        target = ids[start : start + passage_length]
        types: list[int] = [LabelType.END if t == end_id else LabelType.TEXT for t in target]
        yield [Example([], [end_id], target, types)]


def _encode_validation(corpus: Corpus, iterate_passages: Any, max_count: int) -> list[PrefixGroup]:
    threads = corpus.splits.get("validation", [])
    passages = (
        run for thread in threads for run in iterate_passages(Counter(), thread["messages"])
    )
    groups = list(map(build_prefix_group, islice(passages, max_count)))
    if not groups:
        logger.warning("Note: the data has no validation text, so validation is skipped")
    return groups


def _convert_to_stock_model(model: Any) -> GPT2LMHeadModel:
    """Return the weights as a stock GPT-2, which has no prompt format and cannot reply."""
    omitted = {"model_type", "architectures", MERGED_ADAPTERS_KEY}
    omitted.update(ConversationFields.__annotations__)
    values = {name: value for name, value in model.config.to_dict().items() if name not in omitted}
    with torch.device("meta"):
        stock_model = GPT2LMHeadModel(GPT2Config.from_dict({**values, "use_cache": True}))
    stock_model.load_state_dict(model.state_dict(), assign=True)
    stock_model.tie_weights()
    return stock_model
