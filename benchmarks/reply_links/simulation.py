"""Rearrange annotated conversations into channels that differ from #ubuntu.

#ubuntu is busy, fast and English, and its users name whom they answer. Training also on channels
without those properties keeps the model from depending on them.
"""

import codecs
import math
import random
from collections.abc import Callable, Sequence

from benchmarks.reply_links.channels import Channel, split_conversations
from hf_mpc.data.reply_links.mentions import ADDRESSED, Mention, SpeakerAliases
from hf_mpc.data.rows import Row


def sample_log_uniform(rng: random.Random, low: float, high: float) -> float:
    """Return a value between `low` and `high` whose logarithm is uniform."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def rewrite_mentions(channel: Channel, replace: Callable[[Mention], str | None]) -> Channel:
    """Return `channel` with each mention replaced by `replace(mention)`, unless that is None."""
    aliases, rows = SpeakerAliases(), []
    for row in channel.rows:
        text = row.text or ""
        if not row.drop_reason:
            for mention in reversed(aliases.find_mentions(text, row.speaker)):
                if (replacement := replace(mention)) is not None:
                    text = text[: mention.start] + replacement + text[mention.end :]
            aliases.add_speaker(row.speaker)
        rows.append(row._replace(text=text.strip() or row.text))
    return channel._replace(rows=rows)


def remove_addressees(channel: Channel, probability: float, rng: random.Random) -> Channel:
    """Return `channel` without the names that address a message, each with `probability`."""
    return rewrite_mentions(
        channel,
        lambda mention: "" if mention.level == ADDRESSED and rng.random() < probability else None,
    )


def scale_times(channel: Channel, factor: float, rng: random.Random) -> Channel:
    """Return `channel` with times from 0 and gaps times `factor`; logs have whole minutes only."""
    times = sorted(row.time + rng.uniform(0, 60) for row in channel.rows if row.time is not None)
    scaled_times = ((time - times[0]) * factor for time in times)
    rows = [r if r.time is None else r._replace(time=next(scaled_times)) for r in channel.rows]
    return channel._replace(rows=rows)


def reassign_speakers(channel: Channel, community: Sequence[str], rng: random.Random) -> Channel:
    """Return `channel` with as many of its speakers as possible renamed to `community` members."""
    speakers = list(dict.fromkeys(row.speaker for row in channel.rows))
    names = dict(zip(speakers, rng.sample(community, len(community)), strict=False))
    channel = rewrite_mentions(
        channel, lambda mention: (mention.speaker in names and f"@{names[mention.speaker]}") or None
    )
    rows = [row._replace(speaker=names.get(row.speaker, row.speaker)) for row in channel.rows]
    return channel._replace(rows=rows)


def interleave_conversations(
    conversations: Sequence[Channel], mean_interval: float, rng: random.Random
) -> Channel:
    """Return one channel in which `conversations` start `mean_interval` seconds apart on average.

    The start times are a Poisson process, and each conversation keeps its own time gaps.
    """
    rows: list[Row] = []
    start_time = 0.0
    for conversation in conversations:
        start_time += rng.expovariate(1 / mean_interval)
        offset = start_time - conversation.rows[0].time
        rows += [row._replace(time=row.time + offset) for row in conversation.rows]
    links = set().union(*(conversation.links for conversation in conversations))
    return Channel(sorted(rows, key=lambda row: row.time), links)


def simulate_busy_channel(channel: Channel, rng: random.Random) -> Channel:
    """Return `channel` in its original order, with fewer names and another pace or no times."""
    channel = remove_addressees(channel, rng.choice([0.5, 0.8, 1, 1]), rng)
    if rng.random() < 0.2:
        channel = channel._replace(rows=[row._replace(time=None) for row in channel.rows])
    elif rng.random() < 0.6:
        channel = scale_times(channel, sample_log_uniform(rng, 0.5, 100), rng)
    return _obscure_language(channel, rng)


def simulate_quiet_channels(channel: Channel, rng: random.Random) -> list[Channel]:
    """Return the conversations of `channel`, spread over short channels with little overlap."""
    # Most single messages in #ubuntu are questions that were lost in the traffic.
    conversations = [
        conversation
        for conversation in split_conversations(channel)
        if len(conversation.rows) > 1 or rng.random() < 0.5
    ]
    rng.shuffle(conversations)
    channels = []
    while conversations:
        count = rng.choice([1, 2, 4, 8, 16, 32])
        group, conversations = conversations[:count], conversations[count:]
        factor = sample_log_uniform(rng, 0.5, 60) if rng.random() < 0.6 else 1
        group = [scale_times(conversation, factor, rng) for conversation in group]
        if rng.random() < 0.6:
            community = [f"{letter * 3}member" for letter in "abcdefghijkl"[: rng.randint(2, 12)]]
            group = [reassign_speakers(conversation, community, rng) for conversation in group]
        mean_interval = factor**0.7 * sample_log_uniform(rng, 600, 24 * 3600)
        quiet = interleave_conversations(group, mean_interval, rng)
        quiet = remove_addressees(quiet, rng.choice([0, 0.7, 1, 1]), rng)
        if rng.random() < 0.1:
            quiet = quiet._replace(rows=[row._replace(time=None) for row in quiet.rows])
        channels.append(_obscure_language(quiet, rng))
    return channels


def _obscure_language(channel: Channel, rng: random.Random) -> Channel:
    """Apply ROT13 to some channels, which then resemble a language without known cue words."""
    if rng.random() >= 0.12:
        return channel
    rows = [
        row._replace(
            speaker=codecs.encode(row.speaker, "rot13"), text=codecs.encode(row.text or "", "rot13")
        )
        for row in channel.rows
    ]
    return channel._replace(rows=rows)
