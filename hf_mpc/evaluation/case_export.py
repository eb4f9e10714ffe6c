"""Export the cases, for a system that runs elsewhere."""

import json
from pathlib import Path

from hf_mpc.evaluation.cases import load_cases
from hf_mpc.utils.atomic_io import atomic_file
from hf_mpc.utils.input_checks import require_sources


def write_cases(
    data: str | Path,
    path: str | Path,
    *,
    split: str = "test",
    limit: int | None = None,
    overwrite: bool = False,
) -> int:
    """Write `{id, history, speaker, reply_to}` for each case as JSON Lines.

    Args:
        data, split, limit: As for `evaluate`.
        path: The output file.
        overwrite: Whether an unedited earlier output at `path` may be replaced.

    Returns:
        The number of cases.
    """
    require_sources(data, repo_type="dataset")
    with atomic_file(Path(path).expanduser(), overwrite=overwrite, inputs=[data]) as staging_path:
        cases = load_cases(data, split, limit)
        with staging_path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps(case.build_request()) + "\n" for case in cases.items)
    return len(cases)
