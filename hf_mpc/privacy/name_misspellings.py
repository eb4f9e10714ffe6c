"""Match the name that opens a message to a speaker, despite a typing error or a missing end."""

from collections import defaultdict
from collections.abc import Mapping

from hf_mpc.privacy.lexicon import DICTIONARY, GIVEN_NAMES
from hf_mpc.privacy.name_evidence import is_ordinary_word
from hf_mpc.privacy.spans import PSEUDONYM, SOMEONE

ADDRESS_HINT = r"^(?P<name>[A-Za-z][A-Za-z0-9_|^`-]{3,29}) ?[:,] "  # also valid RE2


class MisspellingIndex:
    """Finds "Seavas" or "DarkElf" where Seveas or DarkElf109 is a key of `pseudonyms`.

    Words one edit apart share a form with one character deleted, so a lookup takes constant time.
    """

    def __init__(self, pseudonyms: Mapping[str, str]) -> None:
        self._pseudonyms = pseudonyms
        self._speakers_by_initial: dict[str, list[str]] = defaultdict(list)
        for speaker in pseudonyms:
            self._speakers_by_initial[speaker[:1].lower()].append(speaker)
        self._replacements: dict[str, str] = {}

    def find_replacement(self, word: str) -> str | None:
        """Return the pseudonym for the lower-case `word`, "someone" if several fit, or None."""
        if word in DICTIONARY or PSEUDONYM.search(word) or SOMEONE in word:
            return None
        for speaker in self._speakers_by_initial.pop(word[0], ()):  # indexed on first use
            self._add_speaker(speaker)
        forms = [word + "*"] if word in GIVEN_NAMES else [word + "*", *_list_deletions(word)]
        return next(filter(None, map(self._replacements.get, forms)), None)

    def _add_speaker(self, speaker: str) -> None:
        name, pseudonym = speaker.lower()[:30], self._pseudonyms[speaker]
        if is_ordinary_word(name) or PSEUDONYM.fullmatch(name):
            return
        prefixes = (name[:length] + "*" for length in range(4, len(name)))
        for form in (*prefixes, *_list_deletions(name)):
            if self._replacements.setdefault(form, pseudonym) != pseudonym:
                self._replacements[form] = SOMEONE


def _list_deletions(word: str) -> list[str]:
    """Return `word`, and `word` without each character in turn unless it is short."""
    return [word, *(word[:i] + word[i + 1 :] for i in range(len(word)) if len(word) > 4)]
