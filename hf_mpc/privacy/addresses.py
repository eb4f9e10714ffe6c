"""Find email addresses, public IP addresses and home directories."""

import ipaddress
import re
from collections.abc import Iterator

from hf_mpc.privacy.lexicon import (
    CONTEXT_WORDS,
    DICTIONARY,
    GIVEN_NAMES,
    JARGON_WORDS,
    NAME_WORDS,
    UNSPACED_SCRIPTS,
)
from hf_mpc.privacy.spans import (
    EMAIL,
    IP_ADDRESS,
    PSEUDONYM,
    SOMEONE,
    Span,
    find_url_prefix,
    get_line_prefix,
)

EMAIL_HINT = r"@|[(\[{]at[)\]}]| at [a-z0-9-]+(?:\.[a-z]| [(\[]?dot)"
IP_ADDRESS_HINT = r"[.-][0-9]+[.-][0-9]+[.-][0-9]|[23][0-9a-f]{3}:[0-9a-f]*:"
HOME_DIRECTORY_HINT = r"/home/|/users/|[\\/]users\\|and settings|/run/media/| ~[a-z]+/"

_ALPHANUMERIC = rf"[^\W_{UNSPACED_SCRIPTS}]"
_LOCAL_CHARACTER = rf"(?:{_ALPHANUMERIC}|[_.%+-])"
_EMAIL = re.compile(
    rf"(?<!{_LOCAL_CHARACTER})(?P<local>{_LOCAL_CHARACTER}++(?:'{_LOCAL_CHARACTER}++)?)"
    rf"@(?:(?:{_ALPHANUMERIC}|[_-])++\.)+(?P<suffix>[^\W\d_{UNSPACED_SCRIPTS}]{{2,24}})(?!{_ALPHANUMERIC})"
)
_DOT = r"(?: ?[(\[{](?:dot|DOT)[)\]}] ?| (?:dot|DOT) )"
_SPELLED_AT = re.compile(r"[ (\[{](?:at|AT)(?:[)\]}]| \S+\.\w| \S+ .?(?:dot|DOT))")
_SPELLED_EMAIL = re.compile(
    rf"(?<![\w.%+/:@-])(?P<local>[\w.+-]++(?:{_DOT}\w++){{0,3}})"
    rf"(?: ?[(\[{{](?:at|AT)[)\]}}] ?| (?:at|AT) )"
    rf"(?P<domain>(?!www)(?:[A-Za-z0-9-]++(?:\.|{_DOT})){{1,4}}(?:com|org|net|edu|gov|info|[a-z]{{2}}))"
    r"(?![\w/(-]|[.:]\w)",
    re.ASCII,
)
_MAIL_CUE = re.compile(
    r"(?i)(?:mail(?: me| is| address)?|contact|write to|reach me|from|cc)(?: at| on| to)?:? $|<$"
)
_MAIL_PROVIDER = re.compile(r"\w*mail\b|yahoo|outlook|gmx|icloud|proton|uni-|.*\.edu$")
# What follows the last dot of `getty@tty1.service` or `logo@2x.png`.
_FILE_SUFFIX = re.compile(
    r"service|socket|timer|target|mount|slice|png|jpe?g|gif|svg|webp|js|py|sh|so|md|txt"
)
_LOGIN_COMMAND = re.compile(r"\b(?:ssh|sftp|mosh|ssh-copy-id)(?: +-\w+(?: +[^\s@-]\S*)?)* +$")
_NOT_EMAIL_SUFFIX = re.compile(r":[/~]|:[\w.-]+/|\(")  # a remote path, or a matrix product

_IP_ADDRESS = re.compile(
    r"(?<![A-Za-z0-9_.])(?<![A-Za-z0-9][-+~])[0-9]{1,3}(?:\.[0-9]{1,3}){3}"
    r"(?![A-Za-z0-9_]|[.+~]\w|-[0-9]+[a-z])"
    r"|(?<![0-9])[0-9]{1,3}(?:-[0-9]{1,3}){3}(?=\.[\w-]+\.[a-z])"  # in a provider's host name
    r"|(?<![\w:])[23][0-9A-Fa-f]{3}(?::[0-9A-Fa-f]{0,4}){2,7}(?![\w:])"
)
_LOCAL_NETWORKS = [
    ipaddress.ip_network(network)
    for network in (
        *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
        *("172.16.0.0/12", "192.168.0.0/16", "224.0.0.0/3"),
    )
]
_VERSION_CUE = re.compile(
    r"(?i)(?:\b(?:v|ver|version|release|build|firmware|driver|kernel|section|chapter|oid)s?"
    r"(?: is| to)?[ .:=\"']*|[=<>~]= ?|(?<!/)[\\/]|\w\.\w+@)$"
)
_NETWORK_CUE = re.compile(
    r"(?i)\b(?:ip|ips|ipv4|inet|addr|address|dns|nameserver|ping|host|server|gateway|ssh|dig"
    r"|nslookup|traceroute|connect|proxy|resolv)|://$|@$"
)

_HOME_DIRECTORY = re.compile(
    r"(?:/home/|/Users/|/run/media/|(?i:[a-z]:[\\/]+(?:users|documents and settings)[\\/]+)"
    r"|\\Users\\+| ~(?=[a-z]{3,}/))"
    r"(\w[\w.~'-]*+(?: \w[\w.'-]*+){1,2}(?=[\\/][A-Z.])|\w[\w~-]*+(?:\.\w[\w-]*+)*+)"
)
_RELATIVE_PATH = re.compile(r"(?:^|[ '\"(])(?:\.+/)*[a-z]{3,}(?:/\w+)*$")


def find_emails(text: str) -> Iterator[Span]:
    """Yield the email addresses in `text`, also those spelled `name at host.org`."""
    for match in _EMAIL.finditer(text) if "@" in text else ():
        line_prefix = get_line_prefix(text, match.start(), 120)
        if not (
            match["local"] == "git"
            or _FILE_SUFFIX.fullmatch(match["suffix"])
            or (len(match["suffix"]) > 3 and re.search(r"\s= ?$", line_prefix))  # `y = A@b.data`
            or _NOT_EMAIL_SUFFIX.match(text, match.end())
            or _LOGIN_COMMAND.search(line_prefix)
            or re.search(r"://[^\s/]*$", line_prefix)
        ):
            yield Span(*match.span(), EMAIL, "email address")
    for match in _SPELLED_EMAIL.finditer(text) if _SPELLED_AT.search(text) else ():
        if _is_spelled_email(match, get_line_prefix(text, match.start())):
            yield Span(*match.span(), EMAIL, "email address")


def _is_spelled_email(match: re.Match[str], line_prefix: str) -> bool:
    """Tell "obr77 at example.de" from "look at example.de"."""
    local, domain = match["local"], match["domain"]
    if _FILE_SUFFIX.fullmatch(domain.rpartition(".")[2]):
        return False
    if " at " not in match[0] or line_prefix.endswith("<"):
        return True
    if local in ("name", "info", "support", "admin"):
        return not line_prefix or bool(_MAIL_CUE.search(line_prefix))
    if local.lower() in DICTIONARY or not re.search("[a-z]{2}", local):
        return False
    return bool(
        _MAIL_CUE.search(line_prefix)
        or _MAIL_PROVIDER.match(domain)
        or re.search(_DOT, match[0])
        or re.split("[._]", local)[0] in GIVEN_NAMES
        or re.fullmatch(r"[a-z]+[0-9]{2,4}|[a-z]\.[a-z]{3,}", local)
    )


def find_ip_addresses(text: str) -> Iterator[Span]:
    """Yield the IP addresses in `text`, other than those of local networks and version numbers."""
    for match in _IP_ADDRESS.finditer(text):
        try:
            address = ipaddress.ip_address(match[0].replace("-", "."))
        except ValueError:
            continue
        if address.version == 4:
            line_prefix = get_line_prefix(text, match.start())
            major, minor, *rest = address.packed
            has_version_form = (major < 13 and minor < 64) or (major < 150 and minor == 0)
            has_version_form |= major < 32 and (max(minor, *rest) < 20 and 0 in rest)
            has_port = re.match(r":[0-9]", text[match.end() : match.end() + 2])
            if (
                any(address in network for network in _LOCAL_NETWORKS)
                or _VERSION_CUE.search(line_prefix)
                or (
                    has_version_form and not has_port and not _NETWORK_CUE.search(line_prefix[-24:])
                )
            ):
                continue
        yield Span(*match.span(), IP_ADDRESS, "IP address")


def find_home_directories(text: str) -> Iterator[Span]:
    """Yield the account names in the home directory paths of `text`, other than generic ones."""
    for match in _HOME_DIRECTORY.finditer(text):
        account = match[1].lower()
        words = re.findall(r"[^\W_]+", account)
        is_generic = (
            account in JARGON_WORDS
            or all(word in CONTEXT_WORDS["generic_accounts"] or word == "my" for word in words)
            or re.fullmatch(
                r"your.*|x+|(?:new|other|the|test|target|remote)_?user\d?|.*\.(?:html?|php|vue|[jt]sx?|txt|so|sh|py)",
                account,
            )
        )
        line_prefix = get_line_prefix(text, match.start())
        # A project's own `home` directory, as in src/pages/home/components
        is_nested = match[0][0] == "/" and line_prefix[-1:].isalnum()
        is_word = account in DICTIONARY and account not in NAME_WORDS
        if is_generic or (is_nested and (is_word or _RELATIVE_PATH.search(line_prefix))):
            continue
        if not PSEUDONYM.fullmatch(account) and find_url_prefix(text, match.start()) is None:
            yield Span(*match.span(1), SOMEONE, "home directory")
