"""Find the URLs in an archive's messages that point to its own threads."""

import re
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np

from hf_mpc.retrieval.archive import Archive

_URL = re.compile(r"https?://[^\s<>()\[\]\"'`|]{1,2000}")
_DISCOURSE_TOPIC = re.compile(r"(https?://[^?#]+?)/t/(?:(?!\d+(?:/|$))([^/]+)/)?(\d+)(?:/\d*)?")
# The site and the thread id in a URL of Discourse, Stack Exchange, Reddit or GitHub.
_SITE_PATTERNS = (
    re.compile(r"(.+?)/t/(?:(?!\d+(?:/|$))[^/]+/)?(\d+)(?:/\d*)?"),
    re.compile(r"([^/]+)/(?:q|questions)/(\d+)(?:/.*)?"),
    re.compile(r"(?:\w+\.)?(reddit\.com)/(?:r/[^/]+/)?comments/(\w+)(?:/.*)?"),
    re.compile(r"([^/]+/[^/]+/[^/]+)/(?:issues|pull|discussions)/(\d+)(?:/.*)?"),
)
_MIN_SLUG_OVERLAP = 0.8


class InferredSite(NamedTuple):
    """A Discourse site to which an archive without URLs belongs, and when a link first named it."""

    url: str
    time: float


def find_links(archive: Archive) -> tuple[np.ndarray, InferredSite | None]:
    """Return the first link from each thread to each other thread.

    A link matches a thread's `url`. A thread without one matches `SITE/t/SLUG/ID` by its id, once
    a link to that site has had a slug that agrees with the title of the thread with its id.

    Returns:
        The rows (linking document, linked thread) in time order, and the first such site.
    """
    ids, urls = (archive.threads[name].to_pylist() for name in ("group", "url"))
    indices = range(archive.thread_count - 1, -1, -1)  # of a post's subthreads, the first wins
    threads_by_url = {_normalize_url(urls[index]): index for index in indices if urls[index]}
    threads_by_id = {ids[index]: index for index in indices if not urls[index]}
    sites: dict[str, InferredSite] = {}
    documents_by_pair: dict[tuple[int, int], int] = {}
    for document, url in archive.search_messages(_URL, "://"):
        url = url.rstrip(".,;:!?*_")
        target = threads_by_url.get(_normalize_url(url))
        topic = _DISCOURSE_TOPIC.fullmatch(re.split("[?#]", url)[0]) if target is None else None
        if topic:
            target = threads_by_id.get(topic[3])
        if target is None or archive.times[target] > archive.times[document]:
            continue
        if topic and (site := topic[1].partition("://")[2].lower()) not in sites:
            if not _matches_title(topic[2] or "", archive.get_text(target)):
                continue
            sites[site] = InferredSite(topic[1], float(archive.times[document]))
        source = int(archive.document_threads[document])
        if ids[source] != ids[target]:
            documents_by_pair.setdefault((source, target), document)
    links = [(document, target) for (_, target), document in documents_by_pair.items()]
    return np.array(links, np.int64).reshape(-1, 2), next(iter(sites.values()), None)


def _normalize_url(url: str) -> str:
    address = url.lower().partition("://")[2].removeprefix("www.").partition("#")[0]
    for pattern in _SITE_PATTERNS:
        if match := pattern.fullmatch(address.partition("?")[0]):
            return " ".join(match.groups())
    return address.rstrip("/")


def _matches_title(slug: str, title: str) -> bool:
    words = re.findall(r"[^\W_]+", unquote(slug).lower())
    title_words = set(re.findall(r"[^\W_]+", title.lower()))
    overlap = sum(word in title_words for word in words)
    return overlap >= max(2, _MIN_SLUG_OVERLAP * len(words))
