"""`hf-mpc evaluate`."""

import argparse
import json
import logging
from dataclasses import fields
from pathlib import Path

from hf_mpc.cli.reply import add_decoding
from hf_mpc.errors import MpcError
from hf_mpc.evaluation.options import BERTSCORE_MODEL, COMPONENTS, EndpointOptions
from hf_mpc.generation.options import Decoding

logger = logging.getLogger(__name__)

_OPTION_NAMES = (
    *("out", "parser", "bertscore_model", "paper_metrics", "skip", "device"),
    *("index", "judge", "ratings", "api_key_env", "concurrency"),
    *(option.name for option in fields(Decoding)),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="SYSTEM",
        help="a trained or plain model (directory or Hub id), a file of replies, a callable "
        "(FILE.py:FUNCTION or MODULE:FUNCTION), or an OpenAI-compatible endpoint ([MODEL@]URL)",
    )
    add(
        "--seeds",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "MODEL"),
        help="evaluate several seeds of a model as one system; may be repeated",
    )
    add("--data", required=True, help="prepared directory, Hub dataset id or table")
    add("--split", default="test", metavar="NAME", help="default: test; tune on validation")
    add("--limit", type=int, metavar="N", help="score a fixed sample of N replies (default: all)")
    add("--out", metavar="DIR", help="directory for the JSON files and the HTML report")
    add("--overwrite", action="store_true", help="replace an earlier output")
    add("--json", action="store_true", help="print {name: {metric: {value, low, high}}}")
    add("--index", metavar="DIR", help="index for trained models (default: that of their training)")
    add("--parser", metavar="MODEL", help="act parser, to label the replies' text")
    add(
        "--bertscore-model",
        default=BERTSCORE_MODEL,
        metavar="MODEL",
        help="encoder's directory or Hub id (default: %(default)s)",
    )
    add("--paper-metrics", action="store_true", help="add the discourse paper's ROUGE and BLEU")
    add(
        "--skip",
        action="extend",
        type=lambda text: text.replace("-", "_").split(","),
        default=[],
        metavar="PART,...",
        help=f"leave out costly parts: {', '.join(COMPONENTS)}",
    )
    add("--device", metavar="NAME", help="auto (default), cpu, cuda, cuda:N or mps")
    add("--no-cache", action="store_true", help="reuse no stored result or endpoint response")
    add("--no-card", action="store_true", help="leave the models' directories unchanged")
    add("--write-cases", metavar="FILE", help="only write the cases, for another system to answer")
    add = add_endpoint_arguments(parser).add_argument
    add("--judge", metavar="[MODEL@]URL", help="model that compares the first system with the rest")
    add("--ratings", metavar="DIR", help="rating study, for the judge's agreement with people")
    add_decoding(parser)


def add_endpoint_arguments(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    """Add the flags of `EndpointOptions` to `parser`, and return their group."""
    group = parser.add_argument_group("endpoints")
    group.add_argument(
        "--api-key-env",
        action="append",
        default=[],
        metavar="[HOST=]NAME",
        help="environment variable that holds the API key; may be repeated",
    )
    group.add_argument(
        "--concurrency",
        type=int,
        default=EndpointOptions.concurrency,
        metavar="N",
        help="maximum number of requests in flight (default: %(default)s)",
    )
    return group


def run(args: argparse.Namespace) -> None:
    systems = [*args.models, *({name: seeds} for name, *seeds in args.seeds)]
    if bool(systems) == bool(args.write_cases):
        raise MpcError("give either systems to evaluate or --write-cases FILE")
    if unnamed := [name for name, *_ in args.seeds if Path(name, "config.json").exists()]:
        raise MpcError(f"--seeds takes a name and then the models, but {unnamed[0]} is a model")
    shared_options = {name: getattr(args, name) for name in ("split", "limit", "overwrite")}
    if args.write_cases:
        from hf_mpc.evaluation.case_export import write_cases

        case_count = write_cases(args.data, args.write_cases, **shared_options)
        logger.info("Wrote %s cases; answer each with a row of `id` and `text`", f"{case_count:,}")
        return
    from hf_mpc.evaluation.run import evaluate

    options = {name: value for name in _OPTION_NAMES if (value := getattr(args, name)) is not None}
    options |= {"cache": not args.no_cache, "card": not args.no_card, "show": not args.json}
    scores = evaluate(systems, args.data, **shared_options, **options)
    if args.json:
        print(json.dumps(scores, indent=2))
