"""Convert Discord's mentions, timestamps, commands and custom emoji to plain text."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime

from hf_mpc.data.readers.chat_speakers import UNKNOWN_MENTION, SpeakerRegistry

# DiscordChatExporter leaves commands raw, and with `--markdown false` all of these.
_MARKUP = re.compile(
    r"<(?:@!?(?P<user>\d+)|@&(?P<role>\d+)|#(?P<channel>\d+)|a?(?P<emoji>:\w+:)\d+"
    r"|t:(?P<time>-?\d{1,10})(?::(?P<style>[a-zA-Z]))?|(?P<command>/[\w -]{1,100}):\d+"
    r"|id:(?P<page>[a-z-]+))>"
    r"|@Deleted User\b(?:#0000)?"
)
_TIME_FORMATS = {"t": "%H:%M UTC", "T": "%H:%M:%S UTC", "d": "%Y-%m-%d", "D": "%Y-%m-%d"}


def convert_markup(text: str, speakers: SpeakerRegistry, channel_names: Mapping[str, str]) -> str:
    """Return `text` with Discord's markup in angle brackets replaced by what a member sees.

    Args:
        text: A message's content.
        speakers: Resolves user ids.
        channel_names: Maps channel ids to names.
    """

    def convert_reference(reference: re.Match[str]) -> str:
        if reference["user"] and (speaker := speakers.get_speaker(reference["user"])):
            return f"@{speaker}"
        if reference["role"]:
            return "@role"
        if reference["channel"] or reference["page"]:
            return "#" + (reference["page"] or channel_names.get(reference["channel"], "channel"))
        if reference["time"]:
            time_format = _TIME_FORMATS.get(reference["style"], "%Y-%m-%d %H:%M UTC")
            return datetime.fromtimestamp(int(reference["time"]), UTC).strftime(time_format)
        return reference["emoji"] or reference["command"] or UNKNOWN_MENTION

    return _MARKUP.sub(convert_reference, text).strip()


def resolve_nicknames(text: str, mentioned: Mapping[str, str], common_words: set[str]) -> str:
    """Replace each `@nickname` in `text` by `@speaker`, since nicknames are not unique.

    A nickname before a capitalized word that is not in `common_words` may be the start of a longer
    name, as `Sam` is in `@Sam Roberts`. It is left for the redactor, which knows all aliases.

    Args:
        text: A message's content, in which the exporter wrote mentions by nickname.
        mentioned: Maps the nicknames of the message's mentions to speaker names.
        common_words: Lower-case words that are not part of a name.
    """
    if not mentioned or "@" not in text:
        return text
    nicknames = "|".join(map(re.escape, sorted(mentioned, key=len, reverse=True)))

    def resolve_mention(mention: re.Match[str]) -> str:
        next_word = mention["next_word"] or ""
        if next_word.istitle() and len(next_word) > 1 and next_word.lower() not in common_words:
            return mention[0]
        return "@" + mentioned[mention["nickname"]]

    pattern = rf"@(?P<nickname>{nicknames})(?:#\d{{4}})?(?!\w|\.\w)(?= (?P<next_word>\w+)|)"
    return re.sub(pattern, resolve_mention, text)
