"""Channels with known reply links, read from Ubuntu IRC, Reddit and Molweni."""

import bz2
import gzip
import html
import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from hf_mpc.data.readers.irc_lines import parse_lines
from hf_mpc.data.rows import Row

type Link = tuple[str, str]  # (message id, parent id); equal ids start a conversation


class Channel(NamedTuple):
    """Unlinked `rows` in time order, and the true `links` of those that are annotated."""

    rows: list[Row]
    links: set[Link]


def read_irc_logs(directory: Path) -> list[Channel]:
    """Return a channel per annotated log in `directory`. Joins and the like are dropped rows."""
    channels = []
    for path in sorted(directory.glob("*.raw.txt")):
        lines = path.read_bytes().decode(errors="replace").removesuffix("\n").split("\n")
        rows = [
            Row(
                index,
                "irc",
                line.speaker or "",
                line.text,
                str(index),
                time=line.time,
                drop_reason=None if line.speaker else "not a message",
            )
            for index, line in enumerate(parse_lines(lines))
        ]
        assert len(rows) == len(lines), f"{path}: parse_lines changed the line numbers"
        annotation = path.with_name(path.name.replace(".raw.", ".annotation.")).read_text()
        pairs = (sorted(map(int, line.split()[:2])) for line in annotation.splitlines())
        channels.append(Channel(rows, {(str(reply), str(parent)) for parent, reply in pairs}))
    return channels


def read_reddit_comments(paths: Iterable[Path], group_field: str) -> list[Channel]:
    """Return a channel per value of `group_field`, with its comments in the order of posting.

    A top-level comment starts a conversation. A comment whose parent is missing is unannotated.
    """
    groups = defaultdict(list)
    for path in paths:
        with (gzip if path.suffix == ".gz" else bz2).open(path, "rt", encoding="utf-8") as file:
            for comment in map(json.loads, file):
                if {comment["body"], comment["author"]}.isdisjoint(("[deleted]", "[removed]")):
                    groups[comment[group_field]].append(comment)
    channels = []
    for comments in groups.values():
        comments.sort(key=lambda comment: float(comment["created_utc"]))
        rows, links, seen_ids = [], set(), set()
        for index, comment in enumerate(comments):
            text, time = html.unescape(comment["body"]), float(comment["created_utc"])
            rows.append(Row(index, "reddit", comment["author"], text, comment["id"], time=time))
            parent_type, _, parent_id = comment["parent_id"].partition("_")
            if parent_type == "t3" or parent_id in seen_ids:
                links.add((comment["id"], comment["id"] if parent_type == "t3" else parent_id))
            seen_ids.add(comment["id"])
        channels.append(Channel(rows, links))
    return channels


def read_molweni_dialogues(path: Path) -> list[Channel]:
    """Return an untimed channel per dialogue. A later message with no link is unannotated."""
    channels = []
    for number, dialogue in enumerate(json.loads(path.read_bytes())):
        rows = [
            Row(index, "molweni", message["speaker"], message["text"], f"{number}.{index}")
            for index, message in enumerate(dialogue["edus"])
        ]
        pairs = [(0, 0), *(sorted((link["x"], link["y"])) for link in dialogue["relations"])]
        channels.append(Channel(rows, {(rows[y].id, rows[x].id) for x, y in pairs}))
    return channels


def find_conversations(links: Iterable[Link]) -> list[frozenset[str]]:
    """Return the connected components of `links`, limited to the messages that they annotate."""
    links = sorted(links)
    components: dict[str, set[str]] = {}
    for message_id, parent_id in links:
        first, second = (components.setdefault(key, {key}) for key in (message_id, parent_id))
        if first is not second:
            second |= first
            components.update(dict.fromkeys(first, second))
    annotated_ids = {message_id for message_id, _ in links}
    distinct = {id(component): component for component in components.values()}
    return [frozenset(component & annotated_ids) for component in distinct.values()]


def split_conversations(channel: Channel) -> list[Channel]:
    """Return the annotated messages of `channel` as one channel per conversation."""
    rows = {row.id: row for row in channel.rows if row.text and not row.drop_reason}
    parents = defaultdict(list)
    for message_id, parent_id in channel.links:
        parents[message_id].append(parent_id)
    conversations = []
    for ids in find_conversations(channel.links):
        if members := sorted((rows[key] for key in ids if key in rows), key=lambda r: r.position):
            links = {(row.id, key) for row in members for key in parents[row.id] if key in ids}
            conversations.append(Channel(members, links))
    return sorted(conversations, key=lambda conversation: conversation.rows[0].position)
