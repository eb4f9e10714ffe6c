"""The `hf-mpc` command."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

from hf_mpc import __version__
from hf_mpc.utils.command import run_command

# Each command is a module of this package with `add_arguments(parser)` and `run(args)`. Only the
# selected module is imported, and it defers slow imports to `run`, so that --help is fast.
COMMANDS = {
    "quickstart": "train on the built-in sample and print replies",
    "prepare": "turn an export, a corpus or a table into a dataset of threads",
    "annotate": "add acts, question flags, topics and entities to a dataset",
    "train": "fine-tune a model on threads",
    "pretrain": "continue GPT-2's language modelling on the text of a domain",
    "train-parser": "train a model that labels dialogue acts",
    "index": "index a dataset's threads for search and grounded replies",
    "search": "find the archived threads that answer a question",
    "reply": "write the next message of a thread",
    "evaluate": "score models against baselines, with intervals and a report",
    "reproduce": "rerun an experiment of the papers from its recipe",
    "serve": "serve models through the OpenAI chat API",
    "demo": "try models on a page in the browser",
    "rate": "compare two models' replies blind, or summarise the ratings",
    "push": "upload a model or a dataset to the Hugging Face Hub",
}


def configure_torch_environment() -> None:
    """Set torch's environment variables; call this before torch is imported.

    Huge pages avoid most page faults in CPU training, and a small oneDNN primitive cache keeps
    memory constant while batch shapes vary.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`) and return its exit status."""
    return run_command(lambda: _dispatch_command(sys.argv[1:] if argv is None else argv))


def _dispatch_command(argv: Sequence[str]) -> None:
    # Imported here, so that an interrupt during these imports is handled too.
    import argparse

    from hf_mpc.utils.resource_errors import translate_resource_errors

    configure_torch_environment()
    parser = argparse.ArgumentParser(
        prog="hf-mpc", description="Write the next message in a group conversation."
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if name in argv[:1]:
            module = import_module(f"hf_mpc.cli.{name.replace('-', '_')}")
            module.add_arguments(subparser)
    args = parser.parse_args(argv)
    with translate_resource_errors(getattr(args, "out", None)):
        module.run(args)
