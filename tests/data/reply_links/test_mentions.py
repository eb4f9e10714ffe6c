"""Detection of mentioned speakers."""

import pytest

from hf_mpc.data.reply_links.mentions import ADDRESSED, MENTIONED, SpeakerAliases


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("quibbler: try this", [("quibbler_", ADDRESSED)]),
        ("quib, try this", [("quibbler_", ADDRESSED)]),
        ("quibler: try this", [("quibbler_", ADDRESSED)]),
        ("as Quibbler said before", [("quibbler_", MENTIONED)]),
        ("@Ana Lima see above", [("Ana Lima", ADDRESSED)]),
        ("thanks ana", [("Ana Silva", ADDRESSED)]),
        ("will it boot", []),
        ("@will it boots", [("will", ADDRESSED)]),
        ("author: a note to myself", []),
    ],
)
def test_find_mentions(text, expected):
    aliases = SpeakerAliases()
    for speaker in ("quibbler_", "Ana Lima", "Ana Silva", "will", "author"):
        aliases.add_speaker(speaker)
    assert [(m.speaker, m.level) for m in aliases.find_mentions(text, "author")] == expected
