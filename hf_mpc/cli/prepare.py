"""`hf-mpc prepare`."""

import argparse
import json
import os
import sys

from hf_mpc.data.readers import READERS
from hf_mpc.data.splits import SPLIT_METHODS
from hf_mpc.errors import MpcError
from hf_mpc.utils.input_checks import require_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's options to `parser`."""
    parser.add_argument("sources", nargs="+", metavar="SOURCE", help="a file, a directory or a zip")
    parser.add_argument("--out", required=True, metavar="DIR", help="the dataset to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier dataset")
    parser.add_argument("--json", action="store_true", help="print the counts as JSON")

    add = parser.add_argument_group("reading").add_argument
    add("--format", choices=sorted(READERS), help="default: detected from the files")
    add("--encoding", default="utf-8", help="of text files (default: utf-8)")
    add(
        "--columns",
        action="append",
        default=[],
        metavar="FIELD=NAME,...",
        help="a table's own column names, as in speaker=From,text=Body",
    )
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="the order in dates such as 01/02/24")
    add(
        "--find-threads",
        action="store_true",
        help="predict the threads and reply links of a table of unlinked chat",
    )
    add(
        "--subreddits",
        action="append",
        default=[],
        metavar="NAME,...",
        help="keep only these; movie-reddit stands for 25 on film and TV",
    )
    add(
        "--subthread-size",
        type=int,
        metavar="N",
        help="cut larger threads; 0 cuts none (default: 50 for Reddit and ConvoKit, else 0)",
    )
    add("--include-bots", action="store_true", help="keep the messages of bots")
    add(
        "--clean",
        default="none",
        metavar="RULES",
        help="a paper's cleaning, meta-context or discourse, or single rules (default: none)",
    )

    add = parser.add_argument_group("splits and roles").add_argument
    add(
        "--split",
        choices=SPLIT_METHODS,
        help="by a hash of the thread id, or by time with the latest threads as the test split "
        "(default: the source's own splits, or else hash)",
    )
    add(
        "--split-dates",
        metavar="VALIDATION,TEST",
        help="the first days of validation and test, as in 2023-01-01,2024-01-01 (default: a "
        "tenth of the threads each)",
    )
    add(
        "--helpers",
        action="append",
        default=[],
        metavar="NAME,...|top:N",
        help="give the role helper to these speakers, or to the N with the most training "
        "messages in other people's threads",
    )

    add = parser.add_argument_group("privacy").add_argument
    add("--include-private", action="store_true", help="read direct messages and private channels")
    add(
        "--keep-words",
        action="append",
        default=[],
        metavar="WORD,...",
        help="terms that are also somebody's name and must stay in the text",
    )
    add(
        "--exclude-authors",
        metavar="FILE",
        help="text file with one author per line; drop their messages and quotations of them",
    )
    add(
        "--no-anonymize",
        dest="anonymize",
        action="store_false",
        help="keep real names, email addresses, phone numbers and access tokens",
    )


def run(args: argparse.Namespace) -> None:
    """Prepare the dataset that `args` describe, and print the report."""
    require_paths(*args.sources, args.exclude_authors)
    # Arrow reads this on import. Delaying the release of freed memory avoids page faults.
    os.environ.setdefault("MIMALLOC_PURGE_DELAY", "10000")
    from rich.console import Console
    from rich.progress import Progress

    from hf_mpc.data.pipeline import prepare

    options = {key: value for key, value in vars(args).items() if key not in ("command", "json")}
    options["columns"] = _parse_column_pairs(args.columns)
    with Progress(
        console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as progress_bar:
        task = progress_bar.add_task("reading", total=None)
        report = prepare(
            **options,
            progress=lambda stage, done, total: progress_bar.update(
                task, description=stage, completed=done, total=total
            ),
        )
    review = report.format_review()
    if args.json:
        print(json.dumps({"format": report.format, **report.get_counts(), "notes": report.notes}))
        if review:
            print(review, file=sys.stderr)
    else:
        print(*filter(None, [report, review, f"wrote {args.out}"]), sep="\n")


def _parse_column_pairs(options: list[str]) -> dict[str, str]:
    pairs = [pair.partition("=") for option in options for pair in option.split(",")]
    for field, equals, _ in pairs:
        if not equals:
            raise MpcError(f"--columns got {field!r}; write FIELD=NAME, as in speaker=From")
    return {field.strip(): name for field, _, name in pairs}
