"""The settings that decide how a thread is encoded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hf_mpc.errors import MpcError


@dataclass(frozen=True, kw_only=True)
class PromptSpec:
    """A model's prompt settings. They are saved under `layout` in its config.

    Attributes:
        style: "seq2seq" for BART and T5, "causal" for GPT-2, "text" for plain-text headers.
        acts: The names of the dialogue acts; may be empty.
        roles: The names of the speakers' roles; only plain-text headers use them.
        setting: "D" has acts in history and reply, "D1" in the history only, "D2" nowhere.
        meta: Any of "questions", "topics" and "entities".
        context: "thread" for the whole thread, or "turns" for its last three messages.
        max_source_length: The maximum number of tokens in a prompt.
        max_target_length: The maximum number of tokens in a reply, with its act and end token.
        max_message_length: The maximum number of tokens of one message in a prompt. None, as in
            format 1, means a quarter of the prompt.
        max_messages: The number of message id tokens, the reply's included.
        max_speakers: The number of speaker tokens.
        header_weights: For "speaker" and "addressee", the weight of the model beside the
            turn-taking classifier, from 0 to 1. Without an entry the classifier decides.
        titles: Whether the opening post is preceded by the thread's title.
        target_role: The only role whose messages were learned, or None.
        source_count: The maximum number of retrieved threads in a prompt.
        max_retrieved_length: The number of a prompt's tokens that training reserved for them.
    """

    style: str = "seq2seq"
    acts: Sequence[str] = ()
    roles: Sequence[str] = ()
    setting: str = "D"
    meta: Sequence[str] = ()
    context: str = "thread"
    max_source_length: int = 512
    max_target_length: int = 64
    max_message_length: int | None = None
    max_messages: int = 48
    max_speakers: int = 16
    header_weights: Mapping[str, float] = field(default_factory=dict)
    titles: bool = False
    target_role: str | None = None
    source_count: int = 4
    max_retrieved_length: int = 0

    @property
    def reads_acts(self) -> bool:
        """Whether the history shows each message's act."""
        return bool(self.acts) and self.setting != "D2" and self.context == "thread"

    @property
    def plans_acts(self) -> bool:
        """Whether a reply starts with its act."""
        return bool(self.acts) and self.setting == "D"

    @property
    def max_meta_length(self) -> int:
        """The maximum number of tokens of meta-context."""
        return (self.max_source_length - self.max_retrieved_length) // 4 if self.meta else 0

    @property
    def source_budget(self) -> int:
        """The maximum number of tokens of retrieved threads in a prompt.

        Without training on them, only the text format reads them, in place of older messages.
        """
        is_flexible = self.style == "text" and self.context == "thread"
        return self.max_retrieved_length or is_flexible * (self.max_source_length // 3)

    def find_act(self, name: str, description: str = "act") -> str:
        """Return the act called `name`, in any letter case. `description` labels it in errors."""
        return _find_name(name, self.acts, description)

    def find_role(self, name: str) -> str:
        """Return the role called `name`, in any letter case."""
        return _find_name(name, self.roles or [str(self.target_role)], "role")


def _find_name(name: str, names: Sequence[str], description: str) -> str:
    matches = [known for known in names if known.casefold() == name.casefold()]
    if name in matches or len(matches) == 1:
        return name if name in matches else matches[0]
    raise MpcError(f"{description} {name!r} is unknown; choose from {', '.join(names)}")
