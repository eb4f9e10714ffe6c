"""The registry of readers. Importing it loads no reader, so that `--help` stays fast."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hf_mpc.data.readers.base import Reader

# Maps a format name to the module of this package that defines its `READER`. Detection tries the
# formats in this order, so a specific format precedes a general one that also matches its files.
READERS = {
    "slack": "slack",
    "discord": "discord",
    "telegram": "telegram",
    "matrix": "matrix",
    "convokit": "convokit",
    "reddit": "reddit",
    "molweni": "molweni",
    "camrest": "camrest",
    "nps-chat": "nps_chat",
    "ubuntu": "ubuntu",
    "discourse": "discourse",
    "stackexchange": "stack_exchange",
    "github": "github",
    "zulip": "zulip",
    "mbox": "mbox",
    "messages": "message_lists",
    "whatsapp": "whatsapp",
    "irc": "irc",
    "table": "table",
}


def load_reader(format_name: str) -> "Reader":
    """Import and return the reader of `format_name`, which is a key of `READERS`."""
    return import_module(f"{__name__}.{READERS[format_name]}").READER
