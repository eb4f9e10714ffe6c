"""Tiny synthetic corpora, each in the format of the real one."""

import csv
import json
import random

from tests import tiny

THREAD_COUNT = 14


def create_threads(marker):
    """The word `marker` makes each corpus's messages distinct."""
    rng = random.Random(marker)
    threads = [tiny.make_random_thread(rng, 4) for _ in range(THREAD_COUNT)]
    for number, thread in enumerate(threads):
        for index, message in enumerate(thread):
            message["act"] = message["act"] or "answer"
            message["text"] = f"at the {marker} {number} {index} {message['text']}"
    return threads


def write_json_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def iterate_posts(marker):
    for t, thread in enumerate(create_threads(marker)):
        for i, message in enumerate(thread):
            parent = message["reply_to"]
            yield f"p{t}x{i}", None if parent is None else f"p{t}x{parent}", f"p{t}x0", message


def write_molweni(directory):
    dialogues = [
        {
            "id": number,
            "edus": [{"speaker": m["speaker"], "text": m["text"]} for m in thread],
            "relations": [
                {"x": m["reply_to"], "y": i, "type": m["act"]} for i, m in enumerate(thread) if i
            ],
        }
        for number, thread in enumerate(create_threads("desk"))
    ]
    (directory / "dev.json").write_text(json.dumps(dialogues[4:]))
    (directory / "test.json").write_text(json.dumps(dialogues[:4]))


def write_camrest676(directory):
    dialogues = [
        {"dial": [{"usr": {"transcript": t[i]["text"]}, "sys": {"sent": t[i + 1]["text"]}}]}
        for t in create_threads("table")
        for i in (0, 2)
    ]
    (directory / "CamRest676.json").write_text(json.dumps(dialogues))


def write_cdsc(directory):
    write_json_lines(
        directory / "utterances.jsonl",
        (
            {
                "id": post_id,
                "root": thread,
                "reply-to": parent,
                "user": m["speaker"],
                "text": m["text"],
            }
            | {"timestamp": None, "meta": {"majority_type": m["act"]}}
            for post_id, parent, thread, m in iterate_posts("forum")
        ),
    )


def write_movie_reddit(directory):
    write_json_lines(
        directory / "RC_2020-01.ndjson",
        (
            {
                "id": post_id,
                "link_id": f"t3_{post}s",
                "parent_id": f"t1_{parent}" if parent else f"t3_{post}s",
            }
            | {"author": m["speaker"], "body": m["text"], "created_utc": n, "subreddit": "movies"}
            for n, (post_id, parent, post, m) in enumerate(iterate_posts("cinema"))
        ),
    )


def write_ubuntu_irc(directory):
    messages = [(4 * t, m) for t, thread in enumerate(create_threads("channel")) for m in thread]
    log = "".join(
        f"[10:{n:02}] <{m['speaker']}> {m['text']}\n" for n, (_, m) in enumerate(messages)
    )
    links = [f"{first + (m['reply_to'] or 0)} {n} -\n" for n, (first, m) in enumerate(messages)]
    (directory / "2010-01-01.raw.txt").write_text(log)
    (directory / "2010-01-01.annotation.txt").write_text("".join(links))


def write_ubuntu_v2(directory):
    with (directory / "train.csv").open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["Context", "Utterance", "Label"])
        for *context, reply in create_threads("terminal"):
            turns = "".join(f"{m['text']} __eou__ __eot__ " for m in context)
            rows.writerow([turns, f"{reply['text']} __eou__", 1])


def write_nps_chat(directory):
    for room in range(10):
        posts = "".join(
            f'<Post class="{act}" user="ana">{text} {room} {number}</Post>'
            for act in ("question", "answer")
            for number, text in enumerate(tiny.TEXTS_BY_ACT[act] * 2)
        )
        (directory / f"{room}_posts.xml").write_text(f"<Session>{posts}</Session>")


def write_corpora(root):
    """Write every corpus under `root`, and return their directories by name."""
    writers = {
        "molweni": write_molweni,
        "camrest676": write_camrest676,
        "cdsc": write_cdsc,
        "movie_reddit": write_movie_reddit,
        "ubuntu_irc": write_ubuntu_irc,
        "ubuntu_v2": write_ubuntu_v2,
        "nps_chat": write_nps_chat,
    }
    for name, write_corpus in writers.items():
        (root / name).mkdir()
        write_corpus(root / name)
    return {name: root / name for name in writers}
