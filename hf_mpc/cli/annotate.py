"""`hf-mpc annotate`"""

import argparse
from pathlib import Path
from typing import Literal

from hf_mpc.utils.input_checks import require_paths, require_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument(
        "data", metavar="DATA", help="a prepared directory, a Hub dataset or a table"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new dataset")
    parser.add_argument(
        "--parser", metavar="MODEL", help="label the missing acts with a model from train-parser"
    )
    parser.add_argument(
        "--questions-from",
        metavar="DATA",
        help="fit the question SVM on other data with a question act, or on nps_chat.zip",
    )
    parser.add_argument(
        "--topics",
        type=parse_topic_count,
        metavar="N",
        help="topic count, or auto to choose by coherence (default: 80; fewer on small data)",
    )
    parser.add_argument(
        "--seed-terms", type=Path, metavar="FILE", help="terms of your domain, one per line"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier dataset")


def parse_topic_count(text: str) -> int | Literal["auto"]:
    """Return the value of --topics."""
    if text != "auto" and not text.removeprefix("-").isdecimal():
        raise argparse.ArgumentTypeError(f"expected an integer or auto, got {text!r}")
    return "auto" if text == "auto" else int(text)


def run(args: argparse.Namespace) -> None:
    """Annotate the dataset in `args`, and print a summary."""
    require_paths(args.seed_terms)
    require_sources(args.data, args.questions_from, repo_type="dataset")
    require_sources(args.parser)
    from hf_mpc.annotators.dataset import annotate_data

    metadata = annotate_data(
        args.data,
        args.out,
        parser=args.parser,
        questions_from=args.questions_from,
        topics=args.topics,
        seed_terms_path=args.seed_terms,
        seed=args.seed,
        overwrite=args.overwrite,
    )
    summary = metadata["annotators"]
    print(f"Wrote {args.out}")
    print(f"  questions    {summary['questions']}")
    print(f"  topics       {summary['topics'] or 'none: too few threads'}")
    print(f"  entities     rules and {summary['entity_terms']:,} terms and phrases")
    print(f"  turn taking  {summary['turn_taking']}")
    if labelled := metadata.get("model_labelled"):
        print(f"  acts         {labelled['messages']:,} model-labelled by {labelled['parser']}")
    elif not metadata.get("acts"):
        print("  acts         none; pass --parser to add them")
