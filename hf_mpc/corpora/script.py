"""The command line that the scripts in `dataset_scripts/` share."""

import argparse
import shlex
from collections.abc import Sequence
from functools import partial

from hf_mpc.corpora.build import PublicCorpus
from hf_mpc.errors import MpcError
from hf_mpc.hub.push import push
from hf_mpc.hub.upload import resolve_destination
from hf_mpc.utils.command import run_command
from hf_mpc.utils.logging import hide_library_progress_bars
from hf_mpc.utils.resource_errors import translate_resource_errors


def main(corpus: PublicCorpus, description: str | None, argv: Sequence[str] | None = None) -> int:
    """Build `corpus`, upload it if `argv` has `--push`, and return the exit status.

    Args:
        corpus: The corpus to build.
        description: The first line of `--help`.
        argv: The arguments (default: `sys.argv[1:]`).
    """
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--out", required=True, metavar="DIR", help="the dataset directory to write")
    add("--source", nargs="+", default=[], metavar="PATH", help="default: download the corpus")
    add("--overwrite", action="store_true", help="replace an earlier dataset")
    add("--push", metavar="REPO_ID", help="also upload the dataset")
    add("--public", action="store_true", help="let anyone read the repo")
    add("--tokenizer", metavar="MODEL", help="for the pairs (default: bart-base or gpt2)")
    add("--parser", metavar="MODEL", help="an act parser, for messages that have no act")
    if "subreddits" in corpus.reading:
        add("--subreddits", default=corpus.reading["subreddits"], metavar="NAME,...")
    args = parser.parse_args(argv)
    if args.public and not args.push:
        parser.error("--public needs --push REPO_ID")
    return run_command(partial(_build_and_push, corpus, args))


def _build_and_push(corpus: PublicCorpus, args: argparse.Namespace) -> None:
    options = dict(vars(args))
    out, repo_id, public = options.pop("out"), options.pop("push"), options.pop("public")
    if repo_id:
        resolve_destination(repo_id, "dataset", public=public)  # fails before the build starts
    with translate_resource_errors(out), hide_library_progress_bars():
        report = corpus.build(out, sources=options.pop("source"), repo_id=repo_id, **options)
    print(f"{report}\nwrote {out}")
    if not repo_id:
        return
    # The registry turns off pseudonyms only for a public corpus that names no people.
    skips_pseudonyms = public and corpus.reading.get("anonymize") is False
    try:
        print(push(out, repo_id, public=public, allow_personal_data=skips_pseudonyms))
    except MpcError as error:
        flags = ["--public"] * public + ["--allow-personal-data"] * skips_pseudonyms
        command = shlex.join(["hf-mpc", "push", out, repo_id, *flags])
        raise MpcError(f"{error}. The dataset is built; to upload it, run `{command}`") from None
