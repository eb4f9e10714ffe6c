"""`hf-mpc search`."""

import argparse
import json
import sys
import textwrap
from typing import Any

from hf_mpc.utils.input_checks import require_paths

_MAX_ANSWER_LENGTH = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("index", help="directory that `hf-mpc index` wrote")
    query = parser.add_mutually_exclusive_group(required=True)
    query.add_argument("thread", nargs="?", help="JSON file with a list of messages")
    query.add_argument("--query", metavar="TEXT", help="a question, instead of a file")
    parser.add_argument("--top-k", type=int, default=10, metavar="N", help="results (default: 10)")
    parser.add_argument("--before", metavar="DATE", help="use only messages written before this")
    parser.add_argument("--cross-encoder", metavar="ID", help="model that reranks the first 20")
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help="auto (default), cpu, cuda[:N] or mps"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON list of the results")


def run(args: argparse.Namespace) -> None:
    require_paths(args.index, args.thread)
    from hf_mpc.models.reply import read_thread
    from hf_mpc.retrieval.index import load_index

    thread = args.query if args.thread is None else read_thread(args.thread)
    index = load_index(args.index, args.device, cross_encoder=args.cross_encoder)
    results = index.search(thread, args.top_k, before=args.before)
    if args.json:
        text = json.dumps(results, indent=2)
    else:
        text = "\n\n".join(_format_result(*pair) for pair in enumerate(results, 1))
    encoding = sys.stdout.encoding or "utf-8"  # it may lack emoji
    print(text.encode(encoding, "replace").decode(encoding) or "no matching thread")


def _format_result(rank: int, result: Any) -> str:
    def shorten(text: str, length: int) -> str:
        line = " ".join("".join(c if c.isprintable() else " " for c in text).split())
        return line if len(line) <= length else f"{line[: length - 3]}..."

    title = shorten(result["title"] or result["question"], 90)
    source = shorten(f"thread {result['thread_id']}  {result['url'] or ''}", 2000)
    answer = shorten(result["answer"] or "(no reply)", _MAX_ANSWER_LENGTH)
    body = textwrap.wrap(answer, 96, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join([f"{rank:>2}. {title}  (score {result['score']:.2f})", source, *body])
