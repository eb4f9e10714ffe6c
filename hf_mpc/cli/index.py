"""`hf-mpc index`."""

import argparse

from hf_mpc.utils.input_checks import require_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="dataset directory, Hub id, or a source that prepare reads")
    parser.add_argument("--out", required=True, metavar="DIR", help="index directory to write")
    parser.add_argument(
        "--encoder",
        default="auto",
        metavar="ID",
        help="sentence encoder, or none (default: the existing index's, or all-MiniLM-L6-v2)",
    )
    parser.add_argument("--add", action="store_true", help="add the threads to an existing index")
    parser.add_argument(
        "--overwrite", action="store_true", help="update an existing index to hold only DATA"
    )
    parser.add_argument(
        "--device", default="auto", metavar="NAME", help="auto (default), cpu, cuda[:N] or mps"
    )


def run(args: argparse.Namespace) -> None:
    require_sources(args.data, repo_type="dataset")
    from hf_mpc.retrieval.building import build_index

    options = {name: getattr(args, name) for name in ("encoder", "add", "overwrite", "device")}
    index = build_index(args.data, args.out, **options)
    print(
        f"indexed {len(index):,} threads with {len(index.data.arrays.links):,} links between them"
    )
    print(f"wrote {args.out}")
