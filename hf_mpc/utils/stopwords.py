"""English stop words: words that belong in no topic or entity."""

from hf_mpc.utils.resources import read_resource
from hf_mpc.utils.words import parse_word_lists

_STOPWORD_LISTS = parse_word_lists(read_resource("utils/lists/stopwords.txt"))
DETERMINERS = _STOPWORD_LISTS["determiners"]
STOPWORDS = DETERMINERS.union(*_STOPWORD_LISTS.values())
_MAX_CONTENT_WORD_LENGTH = 60


def is_content_word(word: str) -> bool:
    """Return whether `word`, a token from `split_words`, can be a topic word or an entity."""
    return (
        word not in STOPWORDS
        and 1 < len(word) <= _MAX_CONTENT_WORD_LENGTH
        and (word[-1].isalnum() or word[-1] == "+")
        and "'" not in word
        and "@" not in word
    )
