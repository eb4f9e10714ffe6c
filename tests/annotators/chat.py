"""Generated help threads with known topics, acts and turn order."""

import random

from hf_mpc.data.corpus import write_corpus

SUBJECTS = {
    "disk": ["partition", "disk", "filesystem", "swap", "sector", "raid", "volume", "backup"],
    "sound": ["speaker", "mixer", "headphone", "microphone", "alsa", "codec", "jack", "audio"],
}


def make_message(speaker, text, reply_to=None, act=None):
    return {"speaker": speaker, "text": text, "reply_to": reply_to, "act": act}


def make_help_thread(rng, acts=True):
    """Return a thread whose question has no question mark and whose last reply is to message 0."""
    nouns = SUBJECTS[rng.choice(sorted(SUBJECTS))]
    turns = [
        ("user1", "my {} and my {} broke at {}", None, None),
        ("user2", "user1: restart the {} with the {} at {}", 0, "answer"),
        ("user1", "curious regarding the {} or the {} at {}", 1, "question"),
        ("user2", "replace the {}s and the {} at {}", 2, "answer"),
        ("user3", "reinstall the {} from the {} at {}", 0, "answer"),
    ]
    return [
        make_message(
            speaker,
            text.format(*rng.sample(nouns, 2), rng.randrange(10**6)),
            parent,
            act if acts else None,
        )
        for speaker, text, parent, act in turns
    ]


def make_help_threads(count, seed=0, acts=True):
    rng = random.Random(seed)
    return [make_help_thread(rng, acts) for _ in range(count)]


def write_dataset(directory, **splits):
    directory.mkdir()
    rows = {
        name: [{"thread_id": f"{name}{n}", "messages": thread} for n, thread in enumerate(threads)]
        for name, threads in splits.items()
    }
    write_corpus(directory, rows, {"pseudonyms": True})
    return directory
