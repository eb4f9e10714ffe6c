"""Peak memory and duration of `hf-mpc train`, beside its own estimates: full, LoRA and QLoRA.

    python benchmarks/train_memory.py DATA [--model FAMILY] [--base ID] [--max-source-length N]

Each is a whole run of a few steps in its own process, with validation, merging and saving.
"""

import argparse
import multiprocessing
import resource
import tempfile
from pathlib import Path
from typing import Any

from hf_mpc.cli.main import configure_torch_environment

SETTINGS_BY_MODE = {"full": {"lora": False}, "lora": {"lora": True}, "qlora": {"qlora": True}}
SHORT_SCORING = {"validations": 1, "validation_replies": 16, "test_replies": 16}


def measure_run(mode: str, data: str, settings: dict[str, Any]) -> None:
    configure_torch_environment()
    import torch

    from hf_mpc import train

    with tempfile.TemporaryDirectory() as scratch:
        settings = SHORT_SCORING | settings | SETTINGS_BY_MODE[mode]
        metadata = train(data, Path(scratch, "out"), **settings)
    memory = f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB of RAM"
    if torch.cuda.is_initialized():
        memory += f", {torch.cuda.max_memory_reserved() / 2**30:.2f} GiB reserved on the GPU"
    estimate = metadata["estimate"]
    print(
        f"{mode}: {memory} (estimate {estimate['memory_bytes'] / 2**30:.2f}), "
        f"{metadata['seconds']:.0f} seconds (estimate {estimate['seconds']:.0f})",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--model")
    parser.add_argument("--base")
    parser.add_argument("--max-source-length", type=int)
    parser.add_argument("--max-steps", type=int, default=10)
    parser.add_argument("--modes", nargs="+", choices=SETTINGS_BY_MODE, default=[*SETTINGS_BY_MODE])
    settings = {name: value for name, value in vars(parser.parse_args()).items() if value}
    data, context = settings.pop("data"), multiprocessing.get_context("spawn")
    for mode in settings.pop("modes"):
        process = context.Process(target=measure_run, args=(mode, data, settings))
        process.start()
        process.join()


if __name__ == "__main__":
    main()
