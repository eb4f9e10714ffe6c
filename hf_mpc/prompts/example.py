"""One reply as token ids."""

from dataclasses import dataclass
from enum import IntEnum


class LabelType(IntEnum):
    """What a predicted token stands for. This decides its weight in the loss and its metrics."""

    IGNORED = 0  # padding, meta-context or a missing act: no loss
    HEADER = 1
    ACT = 2
    TEXT = 3
    UNKNOWN = 4  # text that the vocabulary lacks
    END = 5


@dataclass
class Example:
    """The token ids of one reply and of its prompt.

    Attributes:
        history: The earlier messages.
        generation_prompt: The tokens that ask for the reply, such as its speaker and addressee.
        target: The reply's act, its text and, unless the text is truncated, the end token.
        label_types: A `LabelType` for each predicted token. These are the last tokens of
            `generation_prompt + target`, and include all of `target`.
        weight: The factor on the reply's loss in training.
    """

    history: list[int]
    generation_prompt: list[int]
    target: list[int]
    label_types: list[int]
    weight: float = 1.0

    @property
    def prompt(self) -> list[int]:
        """The ids that precede `target`."""
        return self.history + self.generation_prompt

    @property
    def truncated(self) -> bool:
        """Whether the reply's text was cut at the length limit."""
        return self.label_types[-1] != LabelType.END
