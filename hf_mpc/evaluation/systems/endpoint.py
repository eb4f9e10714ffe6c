"""A model behind an OpenAI-compatible endpoint as a system."""

from collections.abc import Sequence
from statistics import mean
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cache import hash_json
from hf_mpc.evaluation.cases import Case, Cases
from hf_mpc.evaluation.metrics.overlap import compute_overlap
from hf_mpc.evaluation.systems.base import Reply, System
from hf_mpc.evaluation.systems.chat_client import ChatClient
from hf_mpc.evaluation.systems.chat_prompts import (
    CHAT_STYLES,
    ChatPrompt,
    format_chat,
    remove_header,
    select_prompt,
)


class EndpointSystem(System):
    """Prompts the model of `client`. It gives text but no likelihoods.

    Only the decoding options that the user set are sent, since hosted models often reject others.
    """

    type_name = "endpoint"

    def __init__(self, client: ChatClient) -> None:
        super().__init__(client.name)
        self._client = client

    @property
    def checksum(self) -> str:
        return hash_json([self._client.url, self._client.model])

    def generate_replies(self, cases: Cases, **decoding: Any) -> list[Reply]:
        parameters = {
            name: decoding[name]
            for name in ("temperature", "top_p", "max_tokens", "seed")
            if decoding.get(name) is not None
        }
        if decoding.get("method") in ("greedy", "beam"):
            parameters["temperature"] = 0

        def request_texts(prompt: ChatPrompt, items: Sequence[Case]) -> list[str]:
            chats = [prompt.build_messages(case) for case in items]
            texts = self._client.complete_chats(chats, **parameters)
            return list(map(remove_header, texts, items))

        def score_prompt(prompt: ChatPrompt, items: list[Case]) -> float:
            references = [case.reply["text"] for case in items]
            return mean(compute_overlap(request_texts(prompt, items), references)["rougeL"])

        prompt, tuning = select_prompt(cases, CHAT_STYLES, "ROUGE-L", score_prompt, max)
        texts = request_texts(prompt, cases.items)
        if not any(texts):
            raise MpcError(f"{self.name} returned only empty replies; raise or omit --max-tokens")
        self.metadata |= {
            "decoding": {"model": self._client.model, **parameters},
            "prompt": tuning,
            "prompt_example": format_chat(prompt.build_messages(cases.items[0])),
        }
        self.notes = self._client.list_notes()
        if empty_count := texts.count(""):
            self.notes.append(f"{self.name} returned {empty_count:,} empty replies.")
        return list(map(Reply, texts))
