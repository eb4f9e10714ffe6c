"""The candidate prompts for a model that was not trained on threads, and the choice among them."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from statistics import median
from typing import Any

from hf_mpc.evaluation.cases import Case, Cases, ReplyIndex
from hf_mpc.evaluation.systems.base import clean_text
from hf_mpc.schema import Message

logger = logging.getLogger(__name__)

CHAT_STYLES = ("instruction", "examples", "dialogue")
LOG_STYLE = "log"  # prefills the assistant's turn, which an endpoint cannot do
LOG_DELIMITER = "\n["  # ends a message of the log and starts the next header
MAX_HISTORY_CHARACTERS = 8000
_TUNING_CASE_COUNT, _EXAMPLE_COUNT, _MAX_EXAMPLE_CHARACTERS = 16, 3, 600
_STATISTICS_REPLY_COUNT = 300


@dataclass(frozen=True)
class ChatPrompt:
    """One way to ask for the next message.

    No style uses a system message, which some chat templates reject.

    Attributes:
        style: "instruction" shows the thread and asks for the reply. "examples" first does so for
            `examples`. "dialogue" has the model play the speaker in alternating turns. "log" has
            it continue the thread as a transcript.
        examples: Cases of the train split.
        median_word_count: Of the training replies, or None without a train split.
    """

    style: str
    examples: tuple[Case, ...] = ()
    median_word_count: int | None = None

    def build_messages(
        self, case: Case, max_characters: int = MAX_HISTORY_CHARACTERS
    ) -> list[dict[str, str]]:
        """Return the chat that asks for the reply of `case`, with `max_characters` of history.

        In the "log" style the last message is the start of the assistant's answer.
        """
        history = _select_history(case, max_characters)
        if self.style == LOG_STYLE:
            log = f"{_format_history(case, history)}\n{_format_header(case.index, case.reply)}"
            turns = [
                ("user", "Write out a group conversation, a message per line."),
                ("assistant", log),
            ]
        elif self.style == "dialogue":
            turns = self._build_dialogue(case, history)
        else:
            turns = []
            if self.style == "examples" and max_characters >= _MAX_EXAMPLE_CHARACTERS:
                for example in self.examples:
                    example_history = _select_history(example, _MAX_EXAMPLE_CHARACTERS)
                    turns.append(("user", self._format_request(example, example_history)))
                    turns.append(("assistant", example.reply["text"]))
            turns.append(("user", self._format_request(case, history)))
        return [{"role": role, "content": content} for role, content in turns]

    def _format_request(self, case: Case, history: dict[int, str]) -> str:
        return (
            f"Here is a group conversation.\n\n{_format_history(case, history)}\n\n"
            f"Write the next message, by {_format_speaker(case.reply)}, in reply to message "
            f"[{case.addressee_index}]. {self._describe_style()}"
        )

    def _build_dialogue(self, case: Case, history: dict[int, str]) -> list[tuple[str, str]]:
        speaker = case.reply["speaker"]
        opening = f"You are {_format_speaker(case.reply)} in a group conversation."
        turns = [("user", f"{opening} {self._describe_style()}\n")]
        for index, text in history.items():
            name = case.thread[index]["speaker"]
            line = f"{_collapse_lines(name)}: {_indent_lines(text)}"
            turns.append(("assistant", text) if name == speaker else ("user", line))
        if turns[-1][0] == "assistant" or case.addressee_index != case.index - 1:
            quote = _collapse_lines(history[case.addressee_index])[:200]
            turns.append(("user", f'(Your next message replies to: "{quote}")'))
        return [
            (role, "\n".join(content for _, content in group))
            for role, group in groupby(turns, key=lambda turn: turn[0])
        ]

    def _describe_style(self) -> str:
        length = f", about {self.median_word_count} words" if self.median_word_count else ""
        return f"Write as the participants do{length}. Give only the text of the message."


def select_prompt(
    cases: Cases,
    styles: Sequence[str],
    criterion: str,
    score_prompt: Callable[[ChatPrompt, list[Case]], float],
    select_best: Callable[..., str],
) -> tuple[ChatPrompt, dict[str, Any]]:
    """Return the best of `styles` on held-out replies, and the metadata that reports show.

    Args:
        cases: The cases to be evaluated. Their split is never used for the choice.
        styles: The candidates. Without another split, the first is taken.
        criterion: The name of what `score_prompt` returns.
        score_prompt: Scores a prompt on the tuning cases.
        select_best: `min` or `max`.
    """
    training_cases = sample_training_cases(cases)
    word_counts = [len(case.reply["text"].split()) for case in training_cases]
    word_count = round(median(word_counts)) if word_counts else None
    split, tuning_cases = _sample_tuning_cases(cases)
    examples = _select_examples(training_cases, tuning_cases)
    prompts = {
        style: ChatPrompt(style, examples, word_count)
        for style in styles
        if examples or style != "examples"
    }
    scores = {}
    if tuning_cases:
        logger.info(
            "Choosing among %d prompts on %d %s replies", len(prompts), len(tuning_cases), split
        )
        scores = {style: score_prompt(prompt, tuning_cases) for style, prompt in prompts.items()}
    best_style = select_best(scores, key=scores.__getitem__) if scores else styles[0]
    metadata = {"style": best_style, "criterion": criterion, "scores": scores}
    return prompts[best_style], metadata | {"split": split, "replies": len(tuning_cases)}


def sample_training_cases(cases: Cases) -> list[Case]:
    """Return a fixed sample of the train split, which is empty if that split is evaluated."""
    replies = cases.training_replies
    if not replies or cases.split == "train":
        return []
    return replies.get_cases(replies.sample_indices(_STATISTICS_REPLY_COUNT))


def remove_header(text: str, case: Case) -> str:
    """Return a chat model's `text` without the header or enclosing quotes that it may add."""
    speaker = re.escape(case.reply["speaker"])
    header = rf"\A(?:\[\d+\] *)?\**{speaker}(?: \([^)\n]*\))?(?: to \[\d+\])?\**:\**\s*"
    text = re.sub(header, "", clean_text(text))
    return text[1:-1] if re.fullmatch(r'"[^"]+"', text) else text


def format_chat(messages: Sequence[dict[str, str]]) -> str:
    """Return `messages` as plain text, each under its role."""
    return "\n\n".join(f"{m['role'].capitalize()}: {m['content']}" for m in messages)


def _sample_tuning_cases(cases: Cases) -> tuple[str | None, list[Case]]:
    for split in ("validation", "train"):
        threads = cases.corpus.splits.get(split)
        if split != cases.split and threads and (replies := ReplyIndex(threads)):
            return split, replies.get_cases(replies.sample_indices(_TUNING_CASE_COUNT))
    return None, []


def _select_examples(training_cases: list[Case], tuning_cases: list[Case]) -> tuple[Case, ...]:
    """Return the cases, of different threads, with a short history and a typical reply length."""
    tuning_threads = {case.thread_id for case in tuning_cases}
    candidates = {c.thread_id: c for c in training_cases if c.thread_id not in tuning_threads}
    if not candidates:
        return ()
    median_length = median(len(case.reply["text"]) for case in training_cases)

    def get_sort_key(case: Case) -> tuple[bool, float]:
        return case.index > 2, abs(len(case.reply["text"]) - median_length)

    return tuple(sorted(candidates.values(), key=get_sort_key)[:_EXAMPLE_COUNT])


def _select_history(case: Case, max_characters: int) -> dict[int, str]:
    """Return texts by index: the addressee, the opening post, then the latest messages that fit."""
    texts: dict[int, str] = {}
    remaining = max_characters
    for index in dict.fromkeys([case.addressee_index, 0, *reversed(range(case.index))]):
        text = case.thread[index]["text"]
        if index == 0 and not text.startswith(case.title):
            text = f"{case.title}\n{text}"
        text = text[: max_characters // 2]
        length = len(text) + len(_format_header(index, case.thread[index]))
        if not texts or length <= remaining:
            texts[index], remaining = text, remaining - length
        elif index:
            break
    return dict(sorted(texts.items()))


def _format_history(case: Case, history: dict[int, str]) -> str:
    return "\n".join(
        f"{_format_header(index, case.thread[index])} {_indent_lines(text)}"
        for index, text in history.items()
    )


def format_thread(case: Case) -> str:
    """Return the history of `case` as the numbered transcript that prompts show."""
    return _format_history(case, _select_history(case, MAX_HISTORY_CHARACTERS))


def _format_header(index: int, message: Message) -> str:
    link = "" if message["reply_to"] is None else f" to [{message['reply_to']}]"
    return f"[{index}] {_format_speaker(message)}{link}:"


def _format_speaker(message: Message) -> str:
    role = message.get("role")
    return _collapse_lines(f"{message['speaker']} ({role})" if role else message["speaker"])


def _indent_lines(text: str) -> str:
    """Indent continuation lines, so that no text can pass for a header."""
    return "\n  ".join(text.splitlines())


def _collapse_lines(text: str) -> str:
    return " ".join(text.split())
