"""The files of `evaluate --out`."""

import json
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import Any

from hf_mpc.evaluation.options import METADATA_FILE, REPORT_FILE, SCORES_FILE
from hf_mpc.evaluation.report.page import render_report
from hf_mpc.evaluation.results import Results
from hf_mpc.evaluation.verdict import write_verdict
from hf_mpc.utils.formats import FORMAT_VERSION


def write_report_files(results: Results, directory: Path) -> None:
    """Write the scores, their metadata, each run's cases and the HTML report into `directory`."""
    file_names = (f"cases/{number}.json" for number in count())
    systems: dict[str, dict[str, Any]] = {}
    for name, runs in results.runs.items():
        files = [next(file_names) for _ in runs]
        for run, file_name in zip(runs, files, strict=True):
            run.save(directory / file_name)
        # The example prompt quotes the data, which the metadata must not.
        about = {key: value for key, value in runs[0].about.items() if key != "prompt_example"}
        systems[name] = {"file": files[0], **({"seed_files": files} if files[1:] else {}), **about}
    metadata = {
        "format_version": FORMAT_VERSION,
        "data": results.cases.name,
        "split": results.cases.split,
        "replies": len(results.cases),
        "threads": results.thread_count,
        "excluded_threads": results.excluded_thread_count,
        "verdict": write_verdict(results),
        "systems": systems,
        "metrics": {metric: results.describe_metric(metric) for metric in results.metrics},
        "notes": results.notes,
        "differences": results.differences,
        "slices": results.slices,
    }
    if results.judgement:
        metadata["judge"] = {"model_labelled": True, **asdict(results.judgement)}
    for file_name, content in (METADATA_FILE, metadata), (SCORES_FILE, results.scores):
        (directory / file_name).write_text(json.dumps(content, indent=2) + "\n")
    (directory / REPORT_FILE).write_text(render_report(results), "utf-8", errors="replace")
