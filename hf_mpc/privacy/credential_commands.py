"""Find the credentials that have no label: in URLs, commands, cookies and loose prose."""

import re
from collections.abc import Iterator

from hf_mpc.privacy.credential_values import PASSWORD_FORM, ValueRating, rate_value
from hf_mpc.privacy.lexicon import CONTEXT_WORDS, build_alternation
from hf_mpc.privacy.spans import TOKEN, Span, find_url_prefix, get_line_prefix, lower_text

COMMAND_HINT = (
    r"""://[^ /]*@|[a-z0-9"'] -[puawkh]|curl -| /p:|--user|sudo -s|passwd|identified (?:by|with)"""
    r"""|net user|wpa_pass|securestring|sqlplus|[mx]pdp|, ?["'][^ "']*["'][,)]|cookie:"""
    r"|^[^a-z]*(?:identify|register|oper|auth) |nickserv|/ns |ns identify|authorization: "
    r"| auth [^ ]*[0-9]|auth ?=|auth\(|login[ :(]|cred(?:ential)?s[ :]|app password"
    r"|s (?:the|my|your) [a-z]* ?password|[a-z0-9]:[a-z0-9]*[a-z][0-9]+[a-z]|\$[1256y][aby]?\$"
    r"|otp[ :]|cv[vc]|(?:code|pin)(?: is|:)? [0-9]"
)
_ACCESS_CUE = build_alternation(CONTEXT_WORDS["password_labels"] | CONTEXT_WORDS["access_words"])
PASSWORD_FORM_HINT = rf"{_ACCESS_CUE}.{{0,99}}(?:[a-z][0-9]+[a-z]|[0-9][!@#$%*]|[a-z][!@#$%][0-9])"
SEED_PHRASE_HINT = r"mnemonic|seed|recovery phrase"

# Syntax in which the value can only be a password. The last group that matches is the value.
_PASSWORD_COMMANDS = (
    r"://[^\s:/@]{0,64}:(?![0-9]+/)([^\s/]{1,256})@(?=[\w\[])",
    r"""\b(?:curl|http|wget) ARGS (?:-[sSkfL]*[uUa] ?|--user[ =])["']?[^\s:]{1,99}:([^\s"'`]+)""",
    r"\b(?:mysql\w*|mariadb|7za?|(?:un)?rar) ARGS -h?pVALUE",
    r"\b(?:sshpass|login|mongo\w*) ARGS -p ?VALUE",
    r"\bredis-cli ARGS -a VALUE",
    r"\bldap\w+ ARGS -w VALUE",
    r"\b(?:(?:un)?zip|sqlcmd|ipmitool|mosquitto_\w+) ARGS -P VALUE",
    r"""\b(?:smb|rpc)\w+ ARGS -U ?["']?[^\s%]{1,99}%([^\s"'`]+)""",
    r"\bhtpasswd -[a-zA-Z]{0,4}b[a-zA-Z]{0,4} \S+ \S+ VALUE",
    r"\becho VALUE ?\| ?sudo -S",
    r"""\becho ["']?\w+:([^\s"']+)["']? ?\| ?(?:sudo )?chpasswd""",
    r"""(?:IDENTIFIED (?:WITH \w+ )?BY |identified (?:with \w+ )?by (?=['"]))VALUE""",
    r"(?i:(?:nickserv|/ns) :?(?:id(?:entify)?(?: \S+(?= \S+$))?|register|(?:ghost|release) \S+) )"
    r"(\S+)(?: \S+@\S+)?$",
    r"\b(?:net user|wpa_passphrase) [^\s/-]\S* (?!/)VALUE(?= /| ?[|>]|\n|$)",
    r"""SecureString (?:-String )?["']([^"'\n]+)""",
    r"\b(?:sqlplus|expdp|impdp) \w+/([^\s@]+)@",
    r"://((?=[\w-]*[0-9])[\w-]{20,})@",  # a token in place of a user name
    rf"""(?<!mkdir)(?: -[pPawk] ?| /p:)["']?{PASSWORD_FORM}(?![^\s"'`])""",
    r"(?i:login|auth|connect|credential|begin|bind|sign_?in)\w{0,12}\([^()\n]{0,200}[\"'], ?"
    r"""["'](?=[^"']*[A-Za-z][0-9]+[a-z!])([\w!@#$%^&*]{8,64})["']""",
    r"""(?:auth ?= ?|Auth|\.login)\((?:["'][^"'\n]*["']|[\w.]+), ?["']([^"'\n]+)""",
    rf"(?<![^\s\"'])[\w.:-]{{1,99}}:(?!0x){PASSWORD_FORM}(?=@\w|\n|$)",  # user:V
    r"(?i:\b(?:otp|cvv|cvc|(?:verification|security|2fa|sms|login) code)(?: is)?:? )([0-9]{3,8})\b",
    r"\bPIN(?: is|:) ([0-9]{4,8})\b",
    r"(?i:authorization: )[A-Z][a-z]+ ((?=[\w-]*[0-9])[\w-]{20,})",
    r"(?i:app password)(?: is)?:? ((?:[a-z]{4} ){3}[a-z]{4})$",
    r"(\$[1256y][aby]?\$[\w./$=]{20,})",  # a password hash
)
_PASSWORD_COMMAND = re.compile(
    "|".join(_PASSWORD_COMMANDS)
    .replace("VALUE", r"""(?:"([^"\n]{1,300})"|'([^'\n]{1,300})'|([^\s"'`]+))""")
    .replace(" ARGS ", r"\b[^\n|;]{0,200}? ")
)
# Syntax that is also prose, so the value must look like a password.
_AMBIGUOUS_COMMAND = re.compile(
    r"(?i)(?:^\W{0,2}|nickserv |\bns )(?:identify|register|oper|auth) (?:([^\s@]+) )?(\S+)"
    r"|\b(?:login|credentials|creds)(?: is| are| with)?+:? [\w.@-]+ ?[/:](?!/) ?(\S*[^\s.,])"
    r"""|["'](?:root|admin|user|sa|postgres)["'], ?["']([^"'\s]+)|(?-i: AUTH) (\S+)$"""
    r"|(?<!mysql)(?<!mysqldump) -u \S+ -p (?![0-9])(\S+)|\blogin ([0-9a-f]{32,})"
    r"|(?<!\S)(\S{6,80}) (?:is|as) (?:the|my|your) (?:\w+ )?password"
)
_PASSWORD_WORD = re.compile(rf"""(?<![^\s"'`:=(*]){PASSWORD_FORM}(?![^\s"'`,;).]|\.\w)""")
_COOKIE_HEADER = re.compile(r"(?i)cookie: ?([^\n]+)")
_COOKIE = re.compile(r"""(?<![^\s;:])[^\s=;:]++=([^\s;"']{8,1024})""")
_SEED_PHRASE = re.compile(
    rf"""(?i:(?:{SEED_PHRASE_HINT})(?: phrase| words)?)(?: is)?["':=\s]+"""
    r"((?:[a-z]{3,8} ){11,23}[a-z]{3,8})\b"
)


def find_command_credentials(text: str) -> Iterator[Span]:
    """Yield the passwords in `text` that a URL, a command's syntax or a cookie header marks."""
    for match in _PASSWORD_COMMAND.finditer(text):
        if rate_value(match[match.lastindex or 0]) > ValueRating.REFERENCE:
            yield Span(*match.span(match.lastindex or 0), TOKEN, "secret")
    for match in _AMBIGUOUS_COMMAND.finditer(text):
        # The password is the last argument of `identify NICK V`, and the first of `register V x`.
        is_first = match[1] and rate_value(match[2]) < ValueRating.MIXED
        group = 1 if is_first else match.lastindex or 0
        is_whole_command = text.lower() == f"identify {match[group].lower()}"
        min_rating = ValueRating.UNKNOWN if is_whole_command else ValueRating.MIXED
        if len(match[group]) >= 6 and rate_value(match[group]) >= min_rating:
            yield Span(*match.span(group), TOKEN, "secret")
    for header in _COOKIE_HEADER.finditer(text):
        for cookie in _COOKIE.finditer(text, *header.span(1)):
            if rate_value(cookie[1]) >= ValueRating.MIXED:
                yield Span(*cookie.span(1), TOKEN, "secret")


def find_password_forms(text: str) -> Iterator[Span]:
    """Yield the words like `Tr0ub4dor` in `text` that follow talk of access on the same line."""
    for match in _PASSWORD_WORD.finditer(text):
        if (
            re.search(_ACCESS_CUE, lower_text(get_line_prefix(text, match.start(), 64)))
            and rate_value(match[1]) is ValueRating.MIXED
            and find_url_prefix(text, match.start()) is None
        ):
            yield Span(*match.span(), TOKEN, "secret")


def find_seed_phrases(text: str) -> Iterator[Span]:
    """Yield the wallet recovery phrases in `text`: 12 or more words that do not form a sentence."""
    for match in _SEED_PHRASE.finditer(text):
        words = match[1].split()
        if sum(word in CONTEXT_WORDS["function_words"] for word in words) <= len(words) / 4:
            yield Span(*match.span(1), TOKEN, "secret")
