"""Find the passwords and tokens that follow a label, such as `DB_PASS=` or `пароль:`.

Three things decide: how surely the label names a credential, how tightly the syntax binds the
value to it, and how unlike prose or code the value is.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

from hf_mpc.privacy.credential_values import (
    PASSWORD_FORM,
    REFERENCE_PATTERN,
    ValueRating,
    rate_value,
)
from hf_mpc.privacy.lexicon import CONTEXT_WORDS, DICTIONARY, UNSPACED_SCRIPTS, build_alternation
from hf_mpc.privacy.spans import TOKEN, Span, get_line_prefix, lower_text, split_identifier


class _LabelType(IntEnum):
    NONE = 0
    AMBIGUOUS = 1  # `key`, `session`
    TOKEN = 2
    PASSWORD = 3


class _LabelledValue(NamedTuple):
    text: str
    rating: ValueRating
    syntax: str  # the group of `_SEPARATOR` that binds it to its label
    separator: str
    is_quoted: bool
    is_delimited: bool  # no prose follows
    is_identifier: bool  # words joined as in code


_PASSWORD_LABEL = build_alternation(CONTEXT_WORDS["password_labels"])
_TOKEN_LABEL = build_alternation(CONTEXT_WORDS["token_labels"] - {"secret"})
_COMMON_LABEL = build_alternation(
    CONTEXT_WORDS["ambiguous_password_labels"]
    | CONTEXT_WORDS["ambiguous_token_labels"]
    | {"secret"}
)
LABEL_HINT = (
    rf"{_PASSWORD_LABEL}|{_TOKEN_LABEL}|{_COMMON_LABEL}(?:value|str|string)?"
    r"""(?:[_:=：＝>(\[*`0-9\t\\]|-data|'s value|s?["'\]”’]+ ?[:=,>]|s ?[:=]| +[:=<("'`0-9—–→|-]"""
    r"| (?:is|are|was|for|to|ist|es|est|api)[ :]| [a-z_-]*[0-9])"
)
_LABEL = re.compile(
    rf"(?:{_PASSWORD_LABEL}|{_TOKEN_LABEL}|{_COMMON_LABEL})((?<![a-z])|[a-z0-9_]{{0,24}}+)"
)
_METADATA_WORDS = CONTEXT_WORDS["metadata_words"] | CONTEXT_WORDS["identifier_words"]
_LAST_LABEL = re.compile(r"(?i)(?:key|token|secret|pass(?:word)?|pwd?)(?=[\d_]*(?:base)?$)")
_QUOTE = r"""(?:\\?["']|&quot;|%22)"""
_SEPARATOR = re.compile(
    rf"""(?:
      (?P<assignment>
          (?:-data|\[\d*\]|\ \([\w ]{{1,20}}\))?(?:{_QUOTE}|[”’`*\]]){{0,3}}[ \t]{{0,40}}
          (?:(?::\ ?\w{{3,9}}|\ string)\ ?= | => | [:?]= | <- | %3[AD] | ===?(?=\ ?["'])
            | [:=：＝](?![=:])(?:_(?=\s)|\ [|>]-?(?=\n))?)
        | ["']?,?\s{{1,40}}["']?value["']?\ ?[:=]               # name: DB_PASSWORD, value: V
        | </key>\s{{0,40}}<string> | \t
        | ["']?(?:\ [\w:]+="[^"<>\n]*"){{0,4}}>(?=[^<\n]{{1,200}}</))  # an XML element's text
    | (?P<argument>["'],\ ?(?=["']) | \((?=["']))
    | (?P<copula>\ (?:is|was)(?:\ (?:now|still|just|set\ to))?:?(?=\s))
    | (?P<prose>(?:'s)?(?:\ [^\s:=,!?]{{1,30}}(?<!\.)){{0,5}}?         # password for the wifi is V
          (?:\ ?:|\ (?:is|are|be|was|to|as|ist|lautet|es|est|é|è|это|[-—–→|]|->):?)(?=\s)
        | \ ?(?:[是为為は는은]|改成|改为):? | (?<=[\u3040-\ud7af])(?=[!-~]))
    | (?P<space>[*`]{{0,3}}(?=\s))
    )
    (?:\n>|\s|\*\*(?!\*)|```(?:\w*\n)?|\[(?=")|(?!["']){_QUOTE}){{0,40}}+  # markup around the value
    (?:(?:bearer|basic|token|bot|apikey|key|oauth|ssws|\w+-\w*(?:token|key))\ (?=\S))?""",
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED_VALUE = re.compile(
    r"""(?:[bru]?(["'`])|[“‘„«「])(?i:(?:bearer|basic|token) )?"""
    r"(?P<value>[^\n]{1,300}?)(?(1)\1|[”’“»」])"
)
_UNQUOTED_VALUE = re.compile(
    r"""["'“‘`]?(?P<value>(?:(?!</|\\"|&(?:quot|amp);|%2[26]|[;,&][\w ]{1,24}=)"""
    rf"""[^\s"`\u3000-\u303f\uff00-\uffef{UNSPACED_SCRIPTS}]){{1,4096}})"""
)
_VALUE_END = re.compile(r"""[.!*"'`]{0,9}(?:[ \t\r]{0,9}(?:\n|\Z|</|#)|[;&,)]| (?:--?|\w+[=:]))""")
_JOINED_WORDS = re.compile(r"[A-Za-z]+(?:[_ -](?:[A-Za-z]+|[0-9]+))+[0-9]?|[a-z]+(?:[A-Z][a-z]+)+")
_ENGLISH_SUFFIX = re.compile(r".*(?:ed|ing|ive|[ai]ble|ly|ic|al|less|ous|ent|ect|tion|ten)")
_SETTING = re.compile(r"[A-Za-z_][A-Za-z_.-]{1,40}(?:[0-9]?: | ?= ?[^=\s])")
_VARIABLE = re.compile(r"[a-z_]+[0-9]|[a-z]+[0-9]?(?:_[a-z]+[0-9]?)+(?:[.(\[].*)?")
_GPG_KEY_ID = re.compile(r"(?:0x)?(?:[0-9A-F]{16}|[0-9A-F]{40})")


def find_labelled_credentials(text: str) -> Iterator[Span]:
    """Yield the values in `text` that their label and their own form mark as credentials."""
    position = 0
    for label in _LABEL.finditer(lower_text(text)):
        is_placeholder = text.startswith(TOKEN, label.start() - 1)
        if (
            label.start() < position
            or is_placeholder
            or not (separator := _SEPARATOR.match(text, label.end()))
        ):
            continue
        line_prefix = get_line_prefix(text, label.start())
        stem, suffix = text[label.start() : label.start(1)], text[label.start(1) : label.end()]
        label_type = _classify_label(line_prefix, stem, suffix)
        for start, syntax in _list_value_starts(separator, line_prefix) if label_type else ():
            is_word = stem.lower() == "pass" or suffix.isdigit()
            if is_word and syntax in ("prose", "space") and label_type < _LabelType.PASSWORD:
                break  # "pass -DFOO=1 to it", "PW40 projects"
            if stem.lower().startswith("sig") and "=" not in separator[0]:
                break  # only a URL's or a request's signature grants access
            if span := _match_value(text, start, label_type, syntax, separator[0]):
                position = span.end
                yield span
                break


def _list_value_starts(separator: re.Match[str], line_prefix: str) -> list[tuple[int, str]]:
    """Return the positions at which the value may start, each with the syntax that binds it."""
    syntax = separator.lastgroup or ""
    if syntax == "prose":
        # Prose may lead to something else ("session UUID: ..."), or pass over the value itself
        # ("token abc123 is invalid").
        words = split_identifier(separator[0])
        is_identifier = not CONTEXT_WORDS["identifier_words"].isdisjoint(words)
        return [(separator.end(), syntax), (separator.start() + 1, "space")][is_identifier:]
    is_flag = re.search(r"(?<![\w-])--?[\w-]*$", line_prefix) and "\n" not in separator[0]
    return [(separator.end(), "assignment" if syntax == "space" and is_flag else syntax)]


def _classify_label(line_prefix: str, stem: str, suffix: str) -> _LabelType:
    """Classify the identifier that holds the label word `stem`, followed by `suffix`."""
    if not CONTEXT_WORDS["label_suffixes"].issuperset(split_identifier(suffix)):
        # The last word decides: `SECRET_KEY` is a secret, and `PASSWORD_FILE` is not.
        if re.fullmatch(r"(?i)session_?id|secretkey", stem + suffix):
            return _LabelType.TOKEN
        if last := _LAST_LABEL.search(suffix):
            return _classify_label(line_prefix + stem + suffix[: last.start()], last[0], "")
        if suffix[0].islower():  # "tokenizer", "keyboard"
            return _LabelType.AMBIGUOUS if suffix == "s" else _LabelType.NONE
        if not _METADATA_WORDS.isdisjoint(split_identifier(suffix)):
            return _LabelType.NONE
        # An unknown suffix, as in `API_KEY_OPENAI`, makes the label one step less sure.
        return _LabelType(max(0, _classify_label(line_prefix, stem, "") - 1))
    word = lower_text(stem)
    *_, previous_word, qualifier = "", "", *split_identifier(line_prefix[-24:])
    if re.fullmatch(_PASSWORD_LABEL, word):
        is_prompt = qualifier in CONTEXT_WORDS["prompt_words"]  # prose follows "Wrong password:"
        return _LabelType.TOKEN if is_prompt else _LabelType.PASSWORD
    head = re.split(r"[^A-Za-z0-9_.-]", line_prefix)[-1]  # the identifier before `stem`
    is_token_label = word in CONTEXT_WORDS["token_labels"]
    is_qualified = qualifier in CONTEXT_WORDS["credential_qualifiers"]
    is_word_ending = head[-1:].isalpha() and head[-1].isupper() == stem[0].isupper()  # monkey
    if head[-1:].isalpha() and word in ("pass", "pw"):  # `storepass`, but not `bandpass`
        is_qualified = qualifier not in CONTEXT_WORDS["pass_compounds"]
    is_public = qualifier in CONTEXT_WORDS["public_qualifiers"] or previous_word == "public"
    if is_public or (is_word_ending and not is_token_label and not is_qualified):
        return _LabelType.NONE
    is_qualified |= head.isupper() and stem.isupper()  # an environment variable
    if word in CONTEXT_WORDS["ambiguous_password_labels"]:
        has_account = re.search(r"(?i)user|login|usuario|card|\bmy $", line_prefix)
        if has_account or (word == "pw" and not suffix) or (is_qualified and word != "pin"):
            return _LabelType.PASSWORD
        return _LabelType.NONE if word == "pin" else _LabelType.TOKEN
    is_url_parameter = line_prefix.removesuffix(head).endswith(("?", "&"))
    if is_token_label or is_qualified or is_url_parameter:
        return _LabelType.TOKEN
    return _LabelType.AMBIGUOUS


def _match_value(
    text: str, start: int, label_type: _LabelType, syntax: str, separator: str
) -> Span | None:
    """Return the span of the value at `start`, if it is a credential."""
    quoted = None if text[start : start + 2] in ('""', "''") else _QUOTED_VALUE.match(text, start)
    match = quoted or _UNQUOTED_VALUE.match(text, start)
    is_next_setting = "\n" in separator and _SETTING.match(text, start)  # after an empty value
    if not match or is_next_setting or REFERENCE_PATTERN.fullmatch(match["value"].rstrip(",;")):
        return None
    value = match["value"] if quoted else match["value"].rstrip(".,;:?')}”’").removesuffix("**")
    start, end = match.start("value"), match.start("value") + len(value)
    labelled = _LabelledValue(
        value,
        rate_value(value),
        syntax,
        separator,
        is_quoted=bool(quoted),
        is_delimited=bool(quoted or _VALUE_END.match(text, end)),
        is_identifier=bool(_JOINED_WORDS.fullmatch(value))
        or (not quoted and value.isalpha() and text.startswith(")", end)),
    )
    if not quoted and separator.startswith(" =") and _VARIABLE.fullmatch(value):
        return None
    if labelled.rating is ValueRating.RANDOM:
        is_secret = not (_GPG_KEY_ID.fullmatch(value) and syntax != "assignment")
    elif label_type is _LabelType.PASSWORD:
        is_secret = _is_password(labelled)
    else:
        is_secret = label_type is _LabelType.TOKEN and _is_token(labelled)
    return Span(start, end, TOKEN, "secret") if is_secret else None


def _is_token(value: _LabelledValue) -> bool:
    words = split_identifier(value.text)
    has_word = any(len(word) > 2 and word in DICTIONARY for word in words)
    names_secret = len(words) > 2 and not CONTEXT_WORDS["token_labels"].isdisjoint(words)
    is_passphrase = " " in value.text and value.rating is ValueRating.MIXED
    if names_secret or (value.is_identifier and has_word and not is_passphrase):
        return False  # `tls-cert-2024`, `default-token-x7k2p`
    if value.rating is ValueRating.MIXED:
        if has_word and value.syntax not in ("assignment", "argument"):  # "the token is word2vec"
            return (
                bool(re.search(f"[0-9]{{2}}|[!@#$%]|^{PASSWORD_FORM}", value.text))
                and len(value.text) >= 8
            )
        return len(value.text) >= (8 if value.syntax == "space" else 6)
    is_assigned = value.rating is ValueRating.UNKNOWN and value.syntax == "assignment"
    min_length = 12 if value.text.isdigit() else 8 if value.is_quoted else 10
    is_word = _ENGLISH_SUFFIX.fullmatch(value.text) or not value.text.isalnum()
    return is_assigned and not is_word and len(value.text) >= min_length


def _is_password(value: _LabelledValue) -> bool:
    text, rating, syntax, separator, is_quoted, is_delimited, is_identifier = value
    if rating is ValueRating.REFERENCE or len(text) < 4:
        return False
    if rating is ValueRating.MIXED:
        if syntax in ("space", "prose") and not is_quoted:
            return len(text) >= (8 if syntax == "space" else 6) and not is_identifier
        return True
    if is_quoted:
        return syntax != "argument"
    is_unknown = rating is ValueRating.UNKNOWN
    if syntax == "assignment" and "\n" not in separator:
        is_passphrase = text.count("-") >= 2
        is_code = not is_passphrase and (is_identifier or separator.startswith(" ="))
        return not is_code and (
            is_delimited or (is_unknown and not _ENGLISH_SUFFIX.fullmatch(text))
        )
    is_bound = syntax in ("assignment", "copula") or (syntax == "prose" and text.istitle())
    if is_bound or text.isdigit():
        is_noun = is_unknown and not is_identifier and not _ENGLISH_SUFFIX.fullmatch(text)
        return is_noun and is_delimited and len(text) >= 6
    return False
