"""The text format as templates for stock engines: Jinja for most, and a Modelfile for Ollama."""

import json
import re
from typing import Any

from hf_mpc.prompts.spec import PromptSpec
from hf_mpc.prompts.text_format import assign_labels
from hf_mpc.utils.resources import read_resource


def build_chat_template(spec: PromptSpec, pseudonyms: bool) -> str:
    """Return the Jinja chat template of a model with `spec`, trained with `pseudonyms` or not."""
    template = read_resource("prompts/chat_template.jinja")
    template = template.replace("PSEUDONYMS", str(pseudonyms).lower())
    return template.replace("ROLE_SUFFIX", _quote_text(_format_role_suffix(spec)))


def build_modelfile(spec: PromptSpec, tokenizer: Any, pseudonyms: bool) -> str:
    """Return a Modelfile whose prompts equal the chat template's. Ollama passes on no names."""
    start_token = tokenizer.bos_token or tokenizer.eos_token
    adds_start_token = tokenizer.encode("")[:1] == [tokenizer.convert_tokens_to_ids(start_token)]
    values = {
        "USER": "user1" if pseudonyms else "user",
        "ASSISTANT": "user2" if pseudonyms else "assistant",
        "ROLE": _quote_text(_format_role_suffix(spec)),
        "START": _quote_text("" if adds_start_token else start_token),
        "END": _quote_text(tokenizer.eos_token),
        "CONTEXT_LENGTH": str(spec.max_source_length + spec.max_target_length),
        "REPLY_LENGTH": str(spec.max_target_length),
    }
    return re.sub(r"@(\w+)@", lambda name: values[name[1]], read_resource("prompts/modelfile.txt"))


def _format_role_suffix(spec: PromptSpec) -> str:
    """Return ` as role` for a model that learned only that role's messages."""
    label = assign_labels(spec.roles, "_", lowercase=True).get(spec.target_role or "")
    return f" as {label}" if label else ""


def _quote_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
