"""Score the reply-link model and two baselines, and measure the model's speed and memory.

    python -m benchmarks.reply_links.evaluate DATA --split dev

DATA holds the directories ubuntu-irc, molweni, reddit-2006 and reddit-tv. Tune on `dev` only.
"""

import argparse
import random
import resource
import time
from collections.abc import Iterator
from functools import partial
from itertools import batched, cycle, islice, pairwise
from pathlib import Path

from benchmarks.reply_links import rules
from benchmarks.reply_links.channels import (
    Channel,
    read_irc_logs,
    read_molweni_dialogues,
    read_reddit_comments,
    split_conversations,
)
from benchmarks.reply_links.metrics import score_linker
from benchmarks.reply_links.simulation import interleave_conversations, remove_addressees
from hf_mpc.data.reply_links.linker import link_messages
from hf_mpc.data.reply_links.network import load_link_model, parse_link_model
from hf_mpc.data.rows import Row

HOUR = 3600


def link_to_previous(rows: list[Row], one_thread: bool) -> list[Row]:
    """Return `rows` with each message linked to the message before it."""
    messages = [row for row in rows if not row.drop_reason]
    parents = {row.id: previous.id for previous, row in pairwise(messages)}
    return [row._replace(parent=parents.get(row.id)) for row in rows]


def assign_times(dialogue: Channel, mean_gap: float, rng: random.Random) -> Channel:
    """Return `dialogue` with exponentially distributed gaps of `mean_gap` seconds on average."""
    rows, clock = [], 0.0
    for row in dialogue.rows:
        clock += rng.expovariate(1 / mean_gap)
        rows.append(row._replace(time=clock))
    return dialogue._replace(rows=rows)


def build_test_sets(data: Path, split: str) -> Iterator[tuple[str, list[Channel], bool]]:
    """Yield each test set's name, its channels, and whether each channel is one known thread."""
    rng = random.Random(0)

    def mix_conversations(conversations: list[Channel], mean_interval: float) -> list[Channel]:
        groups = batched(rng.sample(conversations, len(conversations)), 50)
        return [interleave_conversations(group, mean_interval, rng) for group in groups]

    logs = read_irc_logs(data / "ubuntu-irc" / split)
    yield "Ubuntu IRC", logs, False
    yield "Ubuntu IRC, names removed", [remove_addressees(log, 1, rng) for log in logs], False

    dialogues = read_molweni_dialogues(data / "molweni" / f"{split}.json")
    timed = [assign_times(dialogue, 60, rng) for dialogue in dialogues]
    yield "Molweni, busy channel", mix_conversations(timed, 180), False
    yield "Molweni, quiet channel", mix_conversations(timed, 6 * HOUR), False
    yield "Molweni, known threads", dialogues, True

    if split == "dev":
        comments = read_reddit_comments([data / "reddit-2006/RC_2006-01.bz2"], "subreddit")
    else:
        comments = read_reddit_comments([data / "reddit-tv/comments.ndjson.gz"], "link_id")
    threads = [t for channel in comments for t in split_conversations(channel) if len(t.rows) > 1]
    yield "Reddit, as posted", comments, False
    yield "Reddit, threads an hour apart", mix_conversations(threads, HOUR), False
    yield "Reddit, threads a day apart", mix_conversations(threads, 24 * HOUR), False
    yield "Reddit, known threads", threads, True


def measure_speed(logs: list[Channel], message_count: int) -> None:
    """Link one channel of `message_count` messages, and print the rate and the peak memory."""
    messages = cycle(row for log in logs for row in log.rows if not row.drop_reason)
    rows = (
        row._replace(id=str(index), time=10.0 * index)
        for index, row in enumerate(islice(messages, message_count))
    )
    start = time.process_time()
    for count, _ in enumerate(link_messages(rows), 1):
        if count % (message_count // 4) == 0:
            rate = count / (time.process_time() - start)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            print(f"{count:,} messages: {rate:,.0f} per CPU second, peak memory {peak:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["dev", "test"], default="dev")
    parser.add_argument("--model", type=Path, help="a model.json (default: the shipped one)")
    parser.add_argument("--speed", type=int, metavar="N", help="only time a channel of N messages")
    args = parser.parse_args()

    if args.speed:
        measure_speed(read_irc_logs(args.data / "ubuntu-irc" / "dev"), args.speed)
        return
    model = parse_link_model(args.model.read_text()) if args.model else load_link_model()
    linkers = (link_to_previous, rules.link_messages, partial(link_messages, model=model))
    print("| Link F1 / conversation F1 | Messages | Previous message | Rules | Model |")
    for name, channels, one_thread in build_test_sets(args.data, args.split):
        message_count = sum(len({key for key, _ in channel.links}) for channel in channels)
        scores = (score_linker(partial(f, one_thread=one_thread), channels) for f in linkers)
        cells = ("{link:.1f} / {conversation:.1f}".format_map(score) for score in scores)
        print(f"| {name} | {message_count:,} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
