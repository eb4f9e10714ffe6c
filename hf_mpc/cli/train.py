"""`hf-mpc train`. Its flags are the fields of `TrainConfig`."""

import argparse
from pathlib import Path

from hf_mpc.cli.settings import add_settings, collect_settings
from hf_mpc.training.config import TrainConfig, make_config
from hf_mpc.utils.atomic_io import check_output
from hf_mpc.utils.formats import RUN_METADATA_FILE
from hf_mpc.utils.input_checks import require_sources


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="prepared dataset directory, Hub dataset id or table")
    parser.add_argument("--out", required=True, metavar="DIR", help="model directory to write")
    recipe = "settings: RECIPE/ROW from `hf-mpc reproduce --list`, or YAML; flags override them"
    parser.add_argument("--recipe", metavar="NAME|FILE", help=recipe)
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier model")
    add_settings(parser, TrainConfig.model_fields)


def run(args: argparse.Namespace) -> None:
    # These checks report a wrong path or setting before the slow import of torch.
    require_sources(args.data, repo_type="dataset")
    settings = collect_settings(args)
    config = make_config(args.recipe, **settings)
    require_sources(config.base or None, revision=config.revision)
    inputs = [args.data, config.base, args.recipe, config.index]
    output_directory = Path(args.out).expanduser()
    check_output(
        output_directory, overwrite=args.overwrite, marker=RUN_METADATA_FILE, inputs=inputs
    )
    from hf_mpc.training.run import train

    train(args.data, args.out, recipe=args.recipe, overwrite=args.overwrite, **settings)
