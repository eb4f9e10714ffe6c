"""`hf-mpc rate`."""

import argparse
import json

from hf_mpc.cli.demo import add_address_arguments
from hf_mpc.cli.evaluate import add_endpoint_arguments
from hf_mpc.errors import MpcError
from hf_mpc.generation.options import METHODS, Decoding
from hf_mpc.utils.import_utils import require_extra

_SETTING_NAMES = ("limit", "split", "method", "seed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    add = parser.add_argument
    add(
        "models",
        nargs="*",
        metavar="SYSTEM",
        help="two systems of any type that `evaluate` takes; none to resume",
    )
    add("--data", help="prepared directory, Hub dataset id or table")
    add("--out", required=True, metavar="DIR", help="directory of the study")
    add("--limit", type=int, metavar="N", help="items to rate (default: 200)")
    add("--split", help="split to sample them from (default: test)")
    add("--method", choices=METHODS, help=f"default: {Decoding.method}")
    add("--seed", type=int, metavar="N", help=f"default: {Decoding.seed}")
    add("--device", default="auto", metavar="NAME", help="auto (default), cpu, cuda, cuda:N or mps")
    add_address_arguments(parser, 7861)
    add("--summary", action="store_true", help="print the results so far instead of serving")
    add("--json", action="store_true", help="with --summary, print JSON")
    add_endpoint_arguments(parser)


def run(args: argparse.Namespace) -> None:
    """Serve the rating page, or print the study's summary."""
    settings = {name: v for name in _SETTING_NAMES if (v := getattr(args, name)) is not None}
    if args.summary:
        from hf_mpc.evaluation.options import EndpointOptions
        from hf_mpc.rating.setup import check_study
        from hf_mpc.rating.summary import format_summary, summarize_ratings

        options = EndpointOptions(tuple(args.api_key_env), args.concurrency)
        check_study(args.out, args.models, args.data, endpoint_options=options, **settings)
        summary = summarize_ratings(args.out)
        print(json.dumps(summary, indent=2) if args.json else format_summary(summary))
    elif args.json:
        raise MpcError("--json requires --summary")
    else:
        for module in ("fastapi", "uvicorn"):
            require_extra(module, "demo")
        from hf_mpc.ui.rating_page import rate

        names = ("host", "port", "device", "api_key_env", "concurrency")
        rate(args.out, args.models, args.data, **{n: getattr(args, n) for n in names}, **settings)
