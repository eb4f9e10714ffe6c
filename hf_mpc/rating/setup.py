"""Create a rating study, or check that a resumed one has the same inputs.

`rating.design` imports torch, so it is imported only after the arguments have been checked, and
not at all when a study is resumed from its directory alone.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.options import EndpointOptions, check_limit
from hf_mpc.evaluation.systems.chat_client import check_api_key_scope
from hf_mpc.evaluation.systems.sources import Source, classify_source, get_source_path
from hf_mpc.generation.options import Decoding
from hf_mpc.rating.study import STUDY_FILE, Study
from hf_mpc.utils.atomic_io import atomic_directory
from hf_mpc.utils.input_checks import require_sources

DEFAULT_ITEM_COUNT = 200


def open_study(
    out: str | Path,
    models: Sequence[Source] = (),
    data: str | Path | None = None,
    *,
    device: str = "auto",
    api_key_env: str | Sequence[str] = (),
    concurrency: int = EndpointOptions.concurrency,
    **settings: Any,
) -> Study:
    """Return the study in the directory `out`, and create it first if there is none.

    Args:
        out: The study's directory.
        models: Two systems, of any type that `evaluate` takes. Omit them to resume.
        data: A prepared directory, a Hub dataset id or a table.
        device: Where local models generate.
        api_key_env, concurrency: How endpoints are called; see `EndpointOptions`.
        settings: `limit` (200 items), `split` ("test"), and the fields of `Decoding`.
    """
    directory = Path(out).expanduser()
    models = [models] if isinstance(models, str | Path) else models
    key_names = (api_key_env,) if isinstance(api_key_env, str) else tuple(api_key_env)
    endpoint_options = EndpointOptions(key_names, concurrency)
    if (directory / STUDY_FILE).is_file() or not (models or data):
        return check_study(out, models, data, endpoint_options=endpoint_options, **settings)
    if len(models) != 2 or data is None:
        raise MpcError("a new study needs two models or other systems, and --data")
    limit, split = settings.pop("limit", DEFAULT_ITEM_COUNT), settings.pop("split", "test")
    check_limit(limit)
    Decoding.from_options(settings)
    _check_sources(models, data, endpoint_options)
    inputs = [*map(get_source_path, models), data]
    with atomic_directory(directory, overwrite=False, marker=STUDY_FILE, inputs=inputs) as staging:
        from hf_mpc.evaluation.systems.loading import load_system
        from hf_mpc.rating.design import create_design

        systems = [load_system(m, endpoint_options=endpoint_options, device=device) for m in models]
        design = create_design(systems, data, split, limit, settings)
        (staging / STUDY_FILE).write_text(design.model_dump_json(indent=1) + "\n", encoding="utf-8")
    return Study(directory)


def check_study(
    out: str | Path,
    models: Sequence[Source] = (),
    data: str | Path | None = None,
    *,
    endpoint_options: EndpointOptions | None = None,
    **settings: Any,
) -> Study:
    """Return the existing study in `out`. The arguments are those of `open_study`.

    Raises:
        MpcError: An argument differs from what the study was created with, or a file is corrupt.
    """
    study = Study(out)
    design = study.design
    _check_sources(models, data, endpoint_options or EndpointOptions())
    differences = [
        f"{name} {design.settings.get(name)!r}, not {value!r}"
        for name, value in settings.items()
        if design.settings.get(name) != value
    ]
    if models:
        from hf_mpc.evaluation.systems.loading import load_system

        checksums = [load_system(m, endpoint_options=endpoint_options).checksum for m in models]
        if sorted(checksums) != sorted(design.checksums):
            differences.append(f"other models ({' and '.join(design.models)}, as they were then)")
    if data is not None:
        from hf_mpc.rating.design import contains_items

        if not contains_items(data, design):
            differences.append(f"other data ({design.data}, as it was then)")
    if differences:
        raise MpcError(
            f"{out} was started with {'; '.join(differences)}. Choose another --out for a new "
            f"study, or continue with the stored replies: hf-mpc rate --out {out}"
        )
    study.read_records()  # reports a corrupt file before a rater starts
    return study


def _check_sources(
    models: Sequence[Source], data: str | Path | None, endpoint_options: EndpointOptions
) -> None:
    endpoints = [str(source) for source in models if classify_source(source) == "endpoint"]
    check_api_key_scope(endpoints, endpoint_options.api_key_env)
    require_sources(data, repo_type="dataset")
