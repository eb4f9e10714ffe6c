"""Small archives for the retrieval tests."""

import random

from hf_mpc import build_index
from hf_mpc.data.corpus import write_corpus

DAY = 86400.0
START_TIME = 1.6e9
WORDS = [f"term{index}x" for index in range(120)]


def make_thread(thread_id, *messages, day=None, **fields):
    """Each message is a text or a dict. Two speakers alternate, an hour apart if `day` is given."""
    return {
        "thread_id": thread_id,
        "messages": [
            {
                "speaker": f"user{index % 2 + 1}",
                "reply_to": index - 1 if index else None,
                "act": None,
                "time": None if day is None else START_TIME + day * DAY + index * 3600,
            }
            | (message if isinstance(message, dict) else {"text": message})
            for index, message in enumerate(messages)
        ],
        **fields,
    }


def make_forum(thread_count=130):
    """Return threads whose replies link to earlier ones, get thanks and arrive weeks later."""
    rng = random.Random(0)

    def make_text():
        return " ".join(rng.choices(WORDS, k=rng.randint(5, 12)))

    threads = []
    for index in range(thread_count):
        link = f" https://forum.example/t/slug/{rng.randrange(min(index, 8))}" if index else ""
        late_reply = {
            "text": f"{make_text()} https://forum.example/t/{rng.randrange(index + 1)}",
            "time": START_TIME + (index + rng.randint(1, 40)) * DAY,
        }
        answer = {"text": make_text() + link, "role": rng.choice(["helper", None])}
        thanks = {"text": "Thanks, that worked", "time": START_TIME + (index + 9) * DAY}
        messages = [make_text(), answer, thanks, late_reply][: rng.randint(2, 4)]
        url = f"https://forum.example/t/{index}"
        threads.append(make_thread(str(index), *messages, day=index, title=make_text(), url=url))
    return threads


def write_dataset(directory, threads, **metadata):
    directory.mkdir(parents=True)
    write_corpus(directory, {"train": threads}, {"pseudonyms": True} | metadata)
    return directory


def build_test_index(directory, threads, encoder=None, **metadata):
    data = write_dataset(directory / "data", threads, **metadata)
    return build_index(data, directory / "index", encoder=encoder)


def list_ids(results):
    return [result["thread_id"] for result in results]
