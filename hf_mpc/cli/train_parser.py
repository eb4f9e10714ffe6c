"""`hf-mpc train-parser`"""

import argparse
from pathlib import Path

from hf_mpc.utils.input_checks import require_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("data", metavar="DATA", help="a directory, Hub id or table with acts")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="the new model")
    parser.add_argument("--base", metavar="ID", help="the encoder (default: uncased DistilBERT)")
    parser.add_argument("--epochs", type=float, metavar="N", help="default: 3")
    parser.add_argument("--learning-rate", type=float, metavar="RATE", help="default: 6e-5")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier parser")


def run(args: argparse.Namespace) -> None:
    """Train the parser that `args` describes, and print its scores."""
    require_sources(args.data, repo_type="dataset")
    require_sources(args.base)
    from hf_mpc.annotators.acts.training import train_parser

    names = ("base", "epochs", "learning_rate", "seed", "overwrite")
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    metadata = train_parser(args.data, args.out, **options)
    print(f"Wrote a parser of {len(metadata['acts'])} acts to {args.out}")
    if split := metadata["scored_on"]:
        print(f"On {metadata['examples'][split]:,} {split} messages:")
    for name, scores in metadata["scores"].items():
        accuracy, f1 = scores["accuracy"]["value"], scores["macro_f1"]["value"]
        print(f"  {name:10} accuracy {accuracy:.3f}  macro F1 {f1:.3f}")
