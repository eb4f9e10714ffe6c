"""Find keys by their form alone: random strings and private key blocks."""

import base64
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator

from hf_mpc.privacy.lexicon import CONTEXT_WORDS, DICTIONARY, is_wordlike
from hf_mpc.privacy.spans import (
    TOKEN,
    URL_PATTERN,
    Regions,
    Span,
    find_url_prefix,
    get_line_prefix,
    split_identifier,
)

_KEY_CHARACTER = "[a-z0-9_+/~.-]"
RANDOM_TOKEN_HINT = (  # a long run, or a digit before a letter, in a string that is not a URL
    rf"(?:^|[^a-z0-9_+/~.%?&#-])/?(?:[a-z0-9_+]{_KEY_CHARACTER}*)?(?:[a-z0-9]{{20}}"
    rf"|[0-9][a-z]{_KEY_CHARACTER}{{15}}|[a-z0-9]{_KEY_CHARACTER}{{14}}[0-9][a-z])|glpat-|aiza"
)
URL_KEY_HINT = r"hooks?[./]|/v[0-9]/|[?&]code=|/(?:token|key|reset|verify|confirm)/"
PRIVATE_KEY_HINT = "private key"

_MIN_ENTROPY_BITS = 2.8  # per character; below it lie `xxxxxxxx` and `00000000`
_MAX_WORD_FRACTION = 0.4  # of a random string's characters that happen to spell words
_MAX_TOKEN_LENGTH = 600  # longer unlabelled strings are encoded data
_MAX_BOT_ID_LENGTH = 14  # before the colon of a Telegram token

_CANDIDATE = re.compile(r"[A-Za-z0-9_+/~.-]{20,}+(?:={1,2}(?![\w=])|=[0-9A-F]{8}\b)?")
_KEY_TAIL = re.compile(r"(?:(?:[:|]|%[0-9A-F]{2})[A-Za-z0-9]{12,})+")
_RANDOM_FRAGMENT = re.compile(r"[0-9][A-Za-z]|[A-Z][a-z][A-Z]|[a-z][A-Z]{2,3}[a-z][a-z]?[A-Z]")
_SEGMENT = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HEX_BODY = re.compile(
    r"[0-9a-f]{30,}|[0-9A-F]{30,}|(?i:[0-9a-f]{8}(?:-[0-9a-f]{4}){4}[0-9a-f]{8})"
)
_KEY_PREFIX_WORDS = frozenset({"sk", "key", "api", "token", "secret", "pat", "live"})
# Keys that the general test would miss: too short, hexadecimal without a prefix, or in a URL.
_KNOWN_KEY = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        A[KS]IA[A-Z0-9]{16}\b | AIza[\w-]{35}
      | eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+                      # JSON Web Token
      | (?:gh[pousr]_|hf_|glpat-|xox[a-z]-)(?=[\w-]{0,40}[A-Z0-9])(?![a-z]+_)(?![xX]{8})[\w-]{20,}+
      | [0-9a-f]{32}-us[0-9]{1,2}\b                             # Mailchimp
      | (?:bot)?[0-9]{8,10}:AA[\w-]{30,}+                       # Telegram
    )""",
    re.VERBOSE | re.ASCII,
)
_URL_KEY = re.compile(
    r"hooks?[\w.-]{0,30}/(?:services/)?(?P<hook>[\w/@-]{20,})|/v[0-9]/(?P<key>[\w-]{28,})$"
    r"|(?:[?&]code=|/(?:token|key|reset|verify|confirm)/)(?P<token>[\w-]{20,})",
    re.ASCII,
)
_PUBLIC_IDENTIFIER = re.compile(
    r"Qm\w{44}|baf\w{50,}|bc1\w{20,}|[13][1-9A-HJ-NP-Za-km-z]{25,33}|0x\w+"  # IPFS, wallets
    r"|AAAA[BCE].*|UC[\w-]{22}|_+Z.*"  # SSH public keys, YouTube channels, C++ symbols
    r"|.*\.[a-z][a-z0-9]{0,6}|[~.]+/.*|\.[a-z].*|[0-9]+\.[0-9].*"  # files, versions
)
_PUBLIC_BLOCK = re.compile(r"(?s)-----BEGIN (?![A-Z0-9 ]{0,20}PRIVATE).*?(?:-----END|\Z)")

_KEY_MARKER = r"-{4,5} ?%s[A-Z0-9 ]{1,20}PRIVATE KEY(?: BLOCK)? ?-{4,5}"
_KEY_BEGIN, _KEY_END = _KEY_MARKER % "BEGIN", _KEY_MARKER % "END"
_LINE_BREAK = r"(?:[\s>]|\\[nr])"
_KEY_HEADER = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*+"
_BASE64 = "[A-Za-z0-9+/=]"
_PRIVATE_KEY = re.compile(
    rf"{_KEY_BEGIN}(?:{_LINE_BREAK}*+{_KEY_HEADER})*+(?:"
    rf"(?={_LINE_BREAK}*+(?:{_BASE64}{{16}}|MI))(?:(?!-{{4}})[\s\S])*+{_KEY_END}"
    rf"|(?:{_LINE_BREAK}*+{_BASE64}{{16,}}+)++(?:\r?\n{_BASE64}++(?=\r?\n|\Z))?)"
)
_KEY_CONTINUATION = re.compile(rf"(?:\s*+(?:{_KEY_HEADER}|{_BASE64}++(?! [a-z])|{_KEY_END}))++\s*")
_OPEN_KEY = re.compile(rf"{_KEY_BEGIN}(?:\s*+(?:{_KEY_HEADER}|{_BASE64}{{16,}}+))*+\s*\Z")


def is_random(text: str) -> bool:
    """Return whether `text` has high entropy and does not consist of words, as identifiers do."""
    segments = _SEGMENT.findall(text)
    length = sum(map(len, segments))
    digit_count = sum(len(segment) for segment in segments if segment.isdigit())
    word_length = sum(len(segment) for segment in segments if is_wordlike(segment.lower()))
    if digit_count == length or word_length >= _MAX_WORD_FRACTION * (length - digit_count / 2):
        return False
    counts = Counter("".join(segments)).values()
    return -sum(count * math.log2(count / length) for count in counts) >= _MIN_ENTROPY_BITS * length


def find_random_tokens(text: str) -> Iterator[Span]:
    """Yield the strings in `text` that have the form of a key, whoever issued it."""
    public_blocks = Regions(_PUBLIC_BLOCK, text)
    for match in _CANDIDATE.finditer(text):
        start, token = match.start(), match[0].rstrip(".")
        for key in _KNOWN_KEY.finditer(text, max(0, start - _MAX_BOT_ID_LENGTH), match.end()):
            yield Span(*key.span(), TOKEN, "secret")
        if (
            len(token) <= _MAX_TOKEN_LENGTH
            and _RANDOM_FRAGMENT.search(token)
            and find_url_prefix(text, start) is None
            and _has_key_form(token)
            and not _is_identifier(token, get_line_prefix(text, start))
            and not public_blocks.find_match(start)
        ):
            tail = _KEY_TAIL.match(text, start + len(token))
            yield Span(start, tail.end() if tail else start + len(token), TOKEN, "secret")


def find_url_keys(text: str) -> Iterator[Span]:
    """Yield the random strings in `text` that authorize a URL, such as that of a webhook."""
    for url in URL_PATTERN.finditer(text):
        key = _URL_KEY.search(text, url.start(), url.start() + len(url[0].rstrip(".,'")))
        if key and is_random(key[key.lastgroup or 0]):
            yield Span(*key.span(key.lastgroup or 0), TOKEN, "secret")


def _has_key_form(token: str) -> bool:
    """Return whether `token` is a long random body, or a shorter one after a vendor's prefix."""
    longest_run = max(re.split("[^A-Za-z0-9]", token), key=len)
    if (hex_body := _HEX_BODY.search(token)) and len(longest_run) <= len(hex_body[0]) + 5:
        # Hashes and UUIDs have this form too, so only the prefix can mark a key.
        prefix = token[: hex_body.start()]
        words = split_identifier(prefix)
        if not re.fullmatch(r"[A-Za-z][\w.-]{1,39}", prefix):
            return False
        is_vendor = ("-" not in hex_body[0] or prefix.isupper() or prefix.endswith("_")) and words[
            0
        ] not in DICTIONARY
        has_several_parts = _HEX_BODY.search(token, hex_body.end()) and "/" not in token
        return is_vendor or bool(has_several_parts) or not _KEY_PREFIX_WORDS.isdisjoint(words)
    is_mixed_case = not (longest_run.islower() or longest_run.isupper())
    prefix_match = re.match(r"[A-Za-z][A-Za-z0-9]{0,11}[_.-]", token)
    if len(longest_run) >= 16 and is_random(longest_run):
        if prefix_match and not token.startswith(longest_run):
            body = token[prefix_match.end() :]
            return is_mixed_case or len(longest_run) >= 24 or (len(body) >= 32 and is_random(body))
        if is_mixed_case:
            return len(token) >= 24 and is_random(token)
        return len(longest_run) >= 32 and not longest_run.isalpha()
    # Base64 has punctuation at random positions, which can leave no long run.
    body = re.sub(r"^(?:[a-z]{2,8}[_-]){1,3}|^[A-Z]{2,8}[_-]", "", token)
    case_change_count = len(re.findall("[a-z][A-Z]", body))
    is_fragmented = len(_SEGMENT.findall(body)) > len(body) / 3.5
    return len(token) >= 24 and case_change_count >= 2 and is_fragmented and is_random(body)


def _is_identifier(token: str, line_prefix: str) -> bool:
    """Return whether the random `token` is a path, a public identifier or encoded prose."""
    if _PUBLIC_IDENTIFIER.fullmatch(token) or line_prefix.endswith("\\"):
        return True
    *directories, _ = re.split("[./]" if token.count(".") > 1 else "/", token)  # or modules
    if any(len(name) > 2 and name.lower() in DICTIONARY for name in directories) or "./" in token:
        return True
    prefix = re.match(r"([A-Za-z]+)[0-9]{0,3}[_.-]", token)
    if prefix and prefix[1].lower() not in CONTEXT_WORDS["identifier_prefixes"]:
        return prefix[1].lower() in CONTEXT_WORDS["identifier_words"]
    context = split_identifier(line_prefix)[-3:]
    return bool(
        prefix
        or not CONTEXT_WORDS["identifier_words"].isdisjoint(context)
        or _is_encoded_prose(token)
    )


def _is_encoded_prose(token: str) -> bool:
    if not re.fullmatch(r"(?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", token):
        return False
    return bool(re.fullmatch(rb"[ -9;-~]+ [ -9;-~]+\n?", base64.b64decode(token)))


def find_private_keys(text: str) -> Iterator[Span]:
    """Yield each PEM private key in `text`. A BEGIN line that no key material follows stays."""
    for match in _PRIVATE_KEY.finditer(text):
        yield Span(*match.span(), TOKEN, "secret")


def mask_split_keys(speakers: Iterable[str], texts: Iterable[str]) -> Iterator[str]:
    """Yield a thread's `texts`, masking private keys that were pasted over several messages."""
    pasting_speakers: set[str] = set()
    for speaker, text in zip(speakers, texts, strict=True):
        if speaker in pasting_speakers and _KEY_CONTINUATION.fullmatch(text):
            if "PRIVATE KEY" in text:
                pasting_speakers.remove(speaker)
            yield TOKEN
        elif "PRIVATE KEY" in text and (open_key := _OPEN_KEY.search(text)):
            pasting_speakers.add(speaker)
            yield text if open_key.start() else TOKEN
        else:
            pasting_speakers.discard(speaker)
            yield text
