"""The names of the splits, and the splits that a source's own names imply."""

import re
from pathlib import PurePosixPath

SPLITS = ("train", "validation", "test")
SPLIT_METHODS = ("hash", "time")
TRAIN, VALIDATION, TEST = range(3)
_SPELLINGS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev", "development", "eval"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
_CHANNEL_SUFFIXES = {".log", ".weechatlog", ".mbox"}


def parse_split_name(name: str) -> str | None:
    """Return the member of `SPLITS` that `name` denotes, or None."""
    return _SPELLINGS.get(name.lower())


def infer_split_from_path(path: PurePosixPath) -> str | None:
    """Return the split of `train/a.log`, `dev.json`, `chat_test.csv` or `train-00001.parquet`.

    The last word of a channel's or mailing list's name, as in `#blender-dev.log`, is no split.
    """
    stem = path.name.lower().split(".")[0]
    words = re.findall(r"[a-z]+", re.sub(r"\d+-of-\d+", "", stem))
    is_channel_file = not _CHANNEL_SUFFIXES.isdisjoint(map(str.lower, path.suffixes))
    if "#" in stem or (is_channel_file and len(words) > 1):
        words = []
    names = [*reversed(path.parts[:-1]), *words[-1:]]
    return next(filter(None, map(parse_split_name, names)), None)
