"""Drop the messages of authors who opted out, and remove quotations of them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from hf_mpc.data.arrays import combine_chunks, find_indices, match_pattern, replace_at, to_numpy
from hf_mpc.data.report import Report
from hf_mpc.data.rows import mark_dropped, replace_column
from hf_mpc.errors import MpcError

EXCLUDED_AUTHOR = "written by an excluded author"
ONLY_QUOTATION = "nothing but a quotation of an excluded author"

_SHINGLE_WORDS = 5
_MIN_SHINGLE_OVERLAP = 0.6
_MIN_INLINE_WORDS = 3  # shorter text between quotation marks is a term, not a quotation
_MIN_UNMARKED_WORDS = 6  # shorter lines are repeated by coincidence

_QUOTATION_HINT = r'[>"“«„]|(?i:\[quote)'
_QUOTE_PREFIX = re.compile(r"(?: {0,3}>)*")
_QUOTE_TAG = re.compile(r"""\[quote(?:=["']?(?P<author>[^\]]*))?\]|(?P<close>\[/quote\])""", re.I)
_INLINE_QUOTATION = re.compile(r'["“«„]([^"“”«»„\n]+)["”»“]')
_PASTED_CHAT_LINE = re.compile(r"(?:\[?\d\d?:\d\d(?::\d\d)?\]? *)?<[ @+%]?(?P<author>[^<>\n]+)> .*")
_NAME_DECORATION = re.compile(r"^(?:@|/?u/)|#\d{4}$| +[|(\[].*")
_TOKEN = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+")


def read_author_list(path: Path) -> list[str]:
    """Return the names in the UTF-8 file `path`, which has one author per line.

    Raises:
        MpcError: If `path` cannot be read as UTF-8 text.
    """
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise MpcError(f"{path}: cannot read --exclude-authors ({error.strerror})") from None
    except UnicodeDecodeError:
        raise MpcError(f"{path}: --exclude-authors is not UTF-8 text; save it as UTF-8") from None
    return [line.strip() for line in lines if line.strip()]


class AuthorFilter:
    """Removes the listed authors' words from the shards of a source.

    Args:
        names: The authors to exclude, by speaker name or alias, in any letter case.
        speakers: Every speaker in the source.
        aliases: (alias, speaker) pairs.
        shards: All rows of the source. They are read once, to index the excluded messages.
        report: Receives a note for the `names` that match no speaker.
    """

    def __init__(
        self,
        names: Sequence[str],
        speakers: pa.Array,
        aliases: Iterable[tuple[str, str]],
        shards: Iterable[pa.Table],
        report: Report,
    ) -> None:
        pairs = [*((speaker, speaker) for speaker in speakers.drop_null().to_pylist()), *aliases]
        speakers_by_name = defaultdict(set)
        for name, speaker in pairs:
            speakers_by_name[_normalize_name(name)].add(speaker)
            speakers_by_name[_normalize_name(_NAME_DECORATION.sub("", name))].add(speaker)
        excluded = {
            speaker for name in names for speaker in speakers_by_name[_normalize_name(name)]
        }
        if unmatched := [name for name in names if not speakers_by_name[_normalize_name(name)]]:
            report.add_note(f"--exclude-authors: no author is named {', '.join(unmatched)}")

        self._speakers = pa.array(sorted(excluded), pa.string())
        all_names = [*names, *(name for name, speaker in pairs if speaker in excluded)]
        self._names = {_join_tokens(_NAME_DECORATION.sub("", name)) for name in all_names} - {"  "}
        self._shingles: set[int] = set()
        for rows in shards:
            for text in rows["text"].filter(self._match_authors(rows)).drop_null().to_pylist():
                self._shingles.update(_hash_shingles(_strip_quotations(text)))

    def apply(self, rows: pa.Table, report: Report) -> pa.Table:
        """Return `rows` with the authors' messages marked as dropped and quotations removed.

        `rows` must hold whole threads. The edited messages are counted in `report`.
        """
        is_excluded = self._match_authors(rows)
        excluded_rows = rows.filter(is_excluded).select(["thread", "text"]).to_pylist()
        thread_texts = defaultdict(list)
        for row in excluded_rows:
            thread_texts[row["thread"]].append(_join_tokens(_strip_quotations(row["text"] or "")))
        rows = mark_dropped(rows, is_excluded, EXCLUDED_AUTHOR)
        if "title" in rows.column_names:
            no_title = pa.scalar(None, pa.string())
            rows = replace_column(rows, "title", pc.if_else(is_excluded, no_title, rows["title"]))

        texts = combine_chunks(rows["text"])
        selected = find_indices(rows["thread"], pa.array(list(thread_texts), pa.string())) >= 0
        selected |= match_pattern(texts, _QUOTATION_HINT)
        selected &= to_numpy(rows["drop_reason"].is_null()) & to_numpy(texts.is_valid())
        originals = texts.filter(selected).to_pylist()
        sources = {thread: "\n".join(parts) for thread, parts in thread_texts.items()}
        threads = rows["thread"].filter(selected).to_pylist()
        edited = [
            self._remove_quotations(text, sources.get(thread, ""))
            for text, thread in zip(originals, threads, strict=True)
        ]
        report.changed["quotation of an excluded author removed"] += sum(
            bool(new) and new != old for old, new in zip(originals, edited, strict=True)
        )
        new_texts = replace_at(texts, selected, edited)
        is_emptied = pc.and_(pc.equal(new_texts, ""), pc.not_equal(texts, "")).fill_null(False)
        return mark_dropped(replace_column(rows, "text", new_texts), is_emptied, ONLY_QUOTATION)

    def _match_authors(self, rows: pa.Table) -> pa.Array:
        return pc.is_in(combine_chunks(rows["speaker"]), value_set=self._speakers)

    def _remove_quotations(self, text: str, thread_source: str) -> str:
        """Remove quotations from `text`. `thread_source` is the authors' text in its thread."""
        edited = text
        for start, end, author, body in reversed(_find_quote_tags(text)):
            if self._contains_name(author) or self._is_quoted(body, thread_source):
                edited = edited[:start] + edited[end:]
        edited = "\n".join(self._filter_lines(edited.split("\n"), thread_source))
        edited = _PASTED_CHAT_LINE.sub(
            lambda match: "" if _join_tokens(match["author"]) in self._names else match[0], edited
        )
        edited = _INLINE_QUOTATION.sub(
            lambda match: (
                "[...]" if self._is_quoted(match[1], thread_source, _MIN_INLINE_WORDS) else match[0]
            ),
            edited,
        )
        return text if edited == text else re.sub(r"\n{3,}", "\n\n", edited).strip()

    def _filter_lines(self, lines: list[str], thread_source: str) -> list[str]:
        """Drop `>` blocks that are attributed to the authors or copy them, and unmarked copies."""
        kept_lines: list[str] = []
        attribution_depth = None
        for depth, group in groupby(lines, _count_quote_depth):
            block = list(group)
            if attribution_depth is not None and depth > attribution_depth:
                continue
            attribution_depth = None
            indices = reversed(range(len(kept_lines)))
            last_index = next((index for index in indices if kept_lines[index].strip("> \r")), -1)
            previous = kept_lines[last_index] if last_index >= 0 else ""
            is_attribution = previous.rstrip("* \r").endswith(":") and self._contains_name(previous)
            if is_attribution and depth > _count_quote_depth(previous):
                attribution_depth = _count_quote_depth(previous)
                del kept_lines[last_index:]
            elif depth == 0:
                kept_lines += [
                    line
                    for line in block
                    if len(_TOKEN.findall(line)) < _MIN_UNMARKED_WORDS
                    or _join_tokens(line) not in thread_source
                ]
            elif not self._is_quoted(" ".join(block), thread_source):
                kept_lines += [line for line in block if not self._is_quoted(line, thread_source)]
        return kept_lines

    def _contains_name(self, text: str) -> bool:
        tokens = _join_tokens(text)
        return any(name in tokens for name in self._names)

    def _is_quoted(self, text: str, thread_source: str, min_words: int = 1) -> bool:
        tokens = _join_tokens(text)
        if len(tokens.split()) < min_words:
            return False
        shingles = _hash_shingles(text)
        overlap = sum(shingle in self._shingles for shingle in shingles)
        return tokens in thread_source or overlap > _MIN_SHINGLE_OVERLAP * len(shingles)


def _normalize_name(name: str) -> str:
    return re.sub(r"^(?:@|/?u/)", "", unicodedata.normalize("NFKC", name).casefold())


def _join_tokens(text: str) -> str:
    """Return the case-folded words of `text`, with a space around each for substring tests."""
    return f" {' '.join(_TOKEN.findall(text.casefold()))} "


def _hash_shingles(text: str) -> list[int]:
    tokens = _join_tokens(text).split()
    starts = range(len(tokens) - _SHINGLE_WORDS + 1)
    return [hash(tuple(tokens[start : start + _SHINGLE_WORDS])) for start in starts]


def _count_quote_depth(line: str) -> int:
    prefix = _QUOTE_PREFIX.match(line)
    return prefix[0].count(">") if prefix else 0


def _find_quote_tags(text: str) -> list[tuple[int, int, str, str]]:
    """Return (start, end, authors, body) of each outermost `[quote]` element in `text`."""
    elements, depth, start, body_start = [], 0, 0, 0
    authors: list[str] = []
    for tag in _QUOTE_TAG.finditer(text):
        if not tag["close"]:
            if depth == 0:
                start, body_start, authors = tag.start(), tag.end(), []
            authors.append(tag["author"] or "")
            depth += 1
        elif depth and (depth := depth - 1) == 0:
            elements.append((start, tag.end(), " ".join(authors), text[body_start : tag.start()]))
    return elements


def _strip_quotations(text: str) -> str:
    """Return the part of `text` that its author wrote."""
    for start, end, _, _ in reversed(_find_quote_tags(text)):
        text = text[:start] + text[end:]
    return "\n".join(line for line in text.split("\n") if not _count_quote_depth(line))
