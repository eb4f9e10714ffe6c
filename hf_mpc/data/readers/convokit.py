"""ConvoKit corpora: a directory or zip with `utterances.jsonl`, with old or new key names."""

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from hf_mpc.data.readers.base import Reader, ReaderContext, name_unknown_speaker, wrap_parse_errors
from hf_mpc.data.readers.reddit_text import PLACEHOLDER, clean_rows, join_title_and_body
from hf_mpc.data.readers.times import convert_unix_time
from hf_mpc.data.rows import Row, batch_rows
from hf_mpc.data.sources import SourceFile
from hf_mpc.data.splits import infer_split_from_path, parse_split_name


def _detect_format(file: SourceFile) -> bool:
    return file.name in ("utterances.jsonl", "utterances.json") and (
        '"root"' in file.head or '"conversation_id"' in file.head
    )


def _read_corpora(files: list[SourceFile], context: ReaderContext) -> Iterator[pa.Table]:
    for file in list(filter(_detect_format, files)) or files:
        metadata_file = file.find_sibling("conversations.json", files)
        conversations = _read_conversation_metadata(metadata_file) if metadata_file else {}
        for rows in batch_rows(_read_utterances(file, conversations), f"{file}, utterance"):
            yield clean_rows(rows, context.include_bots)


def _read_conversation_metadata(file: SourceFile) -> dict[str, dict[str, Any]]:
    with wrap_parse_errors(str(file), "ConvoKit's conversations"):
        return {key: dict(entry.get("meta", entry)) for key, entry in file.read_json().items()}


def _read_utterances(file: SourceFile, conversations: dict[str, dict[str, Any]]) -> Iterator[Row]:
    file_split = infer_split_from_path(file.path)
    is_list = file.head.lstrip().startswith("[")
    items = enumerate(file.read_json(), 1) if is_list else file.read_json_lines()
    for position, utterance in items:
        with wrap_parse_errors(f"{file}, utterance {position}", "a ConvoKit utterance"):
            row = _parse_utterance(position, utterance, conversations)
        yield row._replace(split=row.split or file_split)


def _parse_utterance(
    position: int, utterance: dict[str, Any], conversations: dict[str, dict[str, Any]]
) -> Row:
    utterance_id, metadata = str(utterance["id"]), utterance.get("meta") or {}
    thread = _get_string(utterance, "conversation_id", "root") or utterance_id
    conversation = conversations.get(thread, {})
    speaker = _get_string(utterance, "speaker", "user")
    if speaker is None or re.match(PLACEHOLDER, speaker):
        speaker = name_unknown_speaker(utterance_id)
    text, title = (utterance["text"] or "").strip(), _get_string(conversation, "title")
    if utterance_id == thread and title and not text.startswith(title):
        text = join_title_and_body(title, text)
    time, score = str(utterance.get("timestamp")), metadata.get("score", metadata.get("ups"))
    # A submission's `url` can be the page that it links to, so only a Reddit address is used.
    url = _get_string(conversation, "url") or ""
    if utterance_id == thread and (permalink := _get_string(metadata, "permalink")):
        url = f"https://www.reddit.com{permalink}"
    return Row(
        position,
        thread,
        speaker,
        text,
        utterance_id,
        _get_string(utterance, "reply_to", "reply-to"),
        act=_get_string(metadata, "majority_type", "act"),
        time=convert_unix_time(float(time)) if time.replace(".", "", 1).isdecimal() else None,
        split=parse_split_name(str(conversation.get("split"))),
        score=score if type(score) is int else None,
        title=None if re.match(PLACEHOLDER, title or "") else title,
        channel=_get_string(conversation, "subreddit") or _get_string(metadata, "subreddit"),
        url=url if url.startswith("https://www.reddit.com/r/") else None,
    )


def _get_string(fields: dict[str, Any], *keys: str) -> str | None:
    """Return the first non-empty value of `keys` in `fields`, as a string."""
    return next((str(fields[key]) for key in keys if fields.get(key) not in (None, "")), None)


READER = Reader(
    _detect_format, _read_corpora, subthread_size=50, tags_mentions=True, may_overlap=False
)
