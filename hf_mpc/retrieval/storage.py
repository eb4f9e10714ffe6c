"""The files of an index directory."""

import json
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from hf_mpc.errors import MpcError
from hf_mpc.retrieval.archive import Archive
from hf_mpc.retrieval.bm25 import TermCounts
from hf_mpc.retrieval.links import InferredSite
from hf_mpc.utils.formats import read_json, require_file, wrap_field_errors

FORMAT_VERSION = 1
METADATA_FILE = "index.json"
_THREADS_FILE = "threads.parquet"
_ARRAYS_FILE = "arrays.safetensors"
_REBUILD_ADVICE = "delete the directory and run `hf-mpc index` again"


@dataclass
class IndexArrays:
    """What is computed from the texts when an index is built.

    Attributes:
        text_hashes: The hash of each document's text.
        counts, terms, offsets: The fields of `TermCounts`.
        embeddings: A float16 unit vector per thread; it has no columns without an encoder.
        embedding_hashes: The hash of each thread's encoder input.
        links: The first result of `find_links`.
        thanks: The result of `Archive.find_thanks`.
    """

    text_hashes: np.ndarray
    counts: np.ndarray
    terms: np.ndarray
    offsets: np.ndarray
    embeddings: np.ndarray
    embedding_hashes: np.ndarray
    links: np.ndarray
    thanks: np.ndarray

    @property
    def term_counts(self) -> TermCounts:
        """The term counts of the documents."""
        return TermCounts(self.counts, self.terms, self.offsets)


@dataclass
class IndexData:
    """The content of an index directory.

    Attributes:
        encoder: The Hub id or absolute path of the sentence encoder, or None.
        site: The second result of `find_links`.
        checkpoints: The fitted weights of the ranker; see `fit_checkpoints`.
    """

    archive: Archive
    arrays: IndexArrays
    encoder: str | None
    site: InferredSite | None
    checkpoints: list[dict[str, Any]]


def write_index_data(directory: Path, data: IndexData) -> None:
    """Write `data` to the empty `directory`."""
    pq.write_table(data.archive.threads, directory / _THREADS_FILE, store_schema=False)
    arrays = {name: np.ascontiguousarray(array) for name, array in vars(data.arrays).items()}
    (directory / _ARRAYS_FILE).write_bytes(save(arrays))  # `save_file` ignores the umask
    metadata = {
        "format_version": FORMAT_VERSION,
        "thread_count": data.archive.thread_count,
        "link_count": len(data.arrays.links),
        "encoder": data.encoder,
        "site": data.site and data.site._asdict(),
        "checkpoints": data.checkpoints,
    }
    (directory / METADATA_FILE).write_text(json.dumps(metadata, indent=2) + "\n", encoding="utf-8")


def read_index_data(directory: Path) -> IndexData:
    """Return the content of `directory`, or raise `MpcError` if it is not a valid index."""
    path = directory / METADATA_FILE
    if not path.is_file():
        problem = f"has no {METADATA_FILE}" if directory.exists() else "does not exist"
        raise MpcError(f"{directory} {problem}; create an index with `hf-mpc index DATA --out DIR`")
    required_fields = {"format_version": int, "thread_count": int, "checkpoints": list}
    metadata = read_json(path, required_fields, max_version=FORMAT_VERSION)
    with wrap_field_errors(path):
        encoder, site = metadata["encoder"], metadata["site"] and InferredSite(**metadata["site"])
    try:
        archive = Archive(pq.read_table(path := require_file(directory / _THREADS_FILE)))
        tensors = load_file(path := require_file(directory / _ARRAYS_FILE))
        arrays = IndexArrays(**{field.name: tensors[field.name] for field in fields(IndexArrays)})
    except (pa.ArrowException, SafetensorError, KeyError):
        raise MpcError(f"{path} is corrupt; {_REBUILD_ADVICE}") from None
    thread_counts = {metadata["thread_count"], archive.thread_count, len(arrays.embeddings)}
    if len(thread_counts) > 1 or len(arrays.text_hashes) != len(archive.times):
        raise MpcError(f"{directory} has files from different indexes; {_REBUILD_ADVICE}")
    return IndexData(archive, arrays, encoder, site, metadata["checkpoints"])
