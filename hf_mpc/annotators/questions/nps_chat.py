"""Read NPS Chat (Forsyth and Martell 2007), the training corpus of the paper's question SVM.

Its licence is non-commercial, so hf_mpc ships neither the corpus nor weights fitted on it.
"""

import re
from contextlib import ExitStack
from pathlib import Path

from hf_mpc.data.readers.nps_chat import read_posts
from hf_mpc.data.sources import list_files
from hf_mpc.errors import MpcError
from hf_mpc.schema import Message

_ROOM_FILE_PATTERN = "*posts.xml"
_NICK_PATTERN = re.compile(r"\d+-\d+-\w+?User(\d+)")


def is_nps_chat(path: Path) -> bool:
    """Return whether `path` is a zip file, as NLTK distributes it, or a directory of rooms."""
    return path.suffix == ".zip" or any(path.glob(_ROOM_FILE_PATTERN))


def read_nps_chat(path: Path) -> list[list[Message]]:
    """Return a thread per room in `path`, ordered by file name, without system posts."""
    with ExitStack() as stack:
        files = [
            file for file in list_files(path, "utf-8", stack) if file.path.match(_ROOM_FILE_PATTERN)
        ]
        rooms = [
            [post for post in read_posts(file, file.stem) if not post.drop_reason] for file in files
        ]
    if not rooms:
        raise MpcError(
            f"{path} contains no NPS Chat rooms ({_ROOM_FILE_PATTERN}); use nps_chat.zip"
        )
    return [
        [
            Message(
                speaker=_NICK_PATTERN.sub(r"user\1", post.speaker),
                text=_NICK_PATTERN.sub(r"user\1", post.text or ""),
                reply_to=None,
                act=post.act,
            )
            for post in room
        ]
        for room in rooms
    ]
