"""`hf-mpc push`."""

import argparse

from hf_mpc.utils.input_checks import require_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments to `parser`."""
    parser.add_argument("folder", metavar="DIR", help="a model, act parser or dataset directory")
    parser.add_argument("repo_id", metavar="REPO_ID", help="OWNER/NAME, or NAME in your account")
    parser.add_argument(
        "--adapter",
        action="store_true",
        help="upload a LoRA run's adapter (default: the merged model)",
    )
    add_visibility_arguments(parser, "let anyone read the repo")


def add_visibility_arguments(parser: argparse.ArgumentParser, public_help: str) -> None:
    """Add `--public`, with the help text `public_help`, and `--allow-personal-data`."""
    parser.add_argument("--public", action="store_true", help=public_help)
    parser.add_argument(
        "--allow-personal-data",
        action="store_true",
        help="with --public, also accept data or a model made with --no-anonymize",
    )


def run(args: argparse.Namespace) -> None:
    """Upload the directory and print the repo's URL."""
    require_paths(args.folder)
    from hf_mpc.hub.push import push

    options = {name: getattr(args, name) for name in ("public", "adapter", "allow_personal_data")}
    print(push(args.folder, args.repo_id, **options))
