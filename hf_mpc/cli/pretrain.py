"""`hf-mpc pretrain`."""

import argparse

from hf_mpc.cli.settings import add_settings, collect_settings
from hf_mpc.training.config import make_config
from hf_mpc.utils.input_checks import require_sources

_SETTING_NAMES = (
    *("base", "revision", "lora", "qlora", "lora_rank", "epochs", "max_steps", "max_minutes"),
    *("batch_size", "max_tokens", "learning_rate", "warmup", "device", "precision"),
    *("validations", "seed"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="prepared dataset directory, Hub dataset id or table")
    parser.add_argument("--out", required=True, metavar="DIR", help="base model to write")
    parser.add_argument(
        "--exclude", nargs="+", default=[], metavar="DATA", help="omit these datasets' messages"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier base")
    parser.add_argument("--max-source-length", metavar="N", help="passage length (default: 512)")
    add_settings(parser, _SETTING_NAMES)


def run(args: argparse.Namespace) -> None:
    # These checks report a wrong path or setting before the slow import of torch.
    require_sources(args.data, *args.exclude, repo_type="dataset")
    settings = collect_settings(args)
    config = make_config(**settings, model="gpt2")
    require_sources(config.base, revision=config.revision)
    from hf_mpc.training.pretraining import pretrain

    pretrain(args.data, args.out, exclude=args.exclude, overwrite=args.overwrite, **settings)
