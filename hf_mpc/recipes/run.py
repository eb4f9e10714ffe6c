"""Run recipes: plan their steps, execute the missing ones, and summarize the results."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from hf_mpc.corpora.registry import CORPORA
from hf_mpc.errors import MpcError
from hf_mpc.models.registry import get_family
from hf_mpc.recipes.execution import execute_shared_step, train_and_measure
from hf_mpc.recipes.overrides import apply_overrides
from hf_mpc.recipes.plan import Plan
from hf_mpc.recipes.recipe import Recipe, load_recipe
from hf_mpc.recipes.steps import LocalInput, Step, get_kept_model_path
from hf_mpc.recipes.summary import rebuild_summaries, save_plan
from hf_mpc.recipes.workers import Task, run_tasks
from hf_mpc.utils.atomic_io import check_output
from hf_mpc.utils.import_utils import require_extra
from hf_mpc.utils.input_checks import require_paths

logger = logging.getLogger(__name__)

Paths = str | Path | Sequence[str | Path]
_MARKER_FILE = ".hf-mpc-reproduce"
_SLOW_IMPORTS = ("hf_mpc.training.run", "hf_mpc.evaluation.measure")


def reproduce(
    name_or_file: Paths,
    out: str | Path,
    *,
    sources: Paths | Mapping[str, Paths] = (),
    seeds: int | None = None,
    rows: Sequence[str] = (),
    limit: int | None = None,
    settings: Mapping[str, Any] | None = None,
    replace: Mapping[str, str | Path] | None = None,
    jobs: int = 1,
    keep: bool | Sequence[str] = False,
) -> dict[str, Any]:
    """Run one or more recipes, and return the results of each by its name.

    Args:
        name_or_file: Names of built-in recipes, or YAML files.
        out: The output directory. Steps that it holds for the same data and settings are reused.
        sources: Local files by corpus name, or the files of the corpus that the rows train on.
        seeds: The number of seeds to train each row with.
        rows: The rows to run. The default is all.
        limit: Measure on a fixed sample of this many replies.
        settings: Overrides such as `{"max_steps": 2, "parser.epochs": 1}`.
        replace: By Hub model id, a local directory to read instead.
        jobs: Worker processes. With several, call this under `if __name__ == "__main__"`.
        keep: Keep the first seed's weights: of every row, or of the named rows.
    """
    output_directory = Path(out).expanduser().resolve()
    for module in ("rouge_score", "matplotlib"):
        require_extra(module, "evaluate")
    if jobs < 1:
        raise MpcError(f"--jobs is {jobs}; expected 1 or more")
    check_output(output_directory, overwrite=True, marker=_MARKER_FILE)
    recipes = _load_recipes(name_or_file)
    rows = [rows] if isinstance(rows, str) else rows
    keep = [keep] if isinstance(keep, str) else keep
    _check_rows([*rows, *(() if isinstance(keep, bool) else keep)], recipes)
    source_files, replacements = _resolve_sources(sources, recipes), _resolve_models(replace or {})
    settings = dict(settings or {})
    if limit is not None:
        settings = {"measure.limit": limit, "measure.whole_test": False} | settings

    plans, changes = [], {}
    for name, recipe in recipes.items():
        recipe, changes[name] = apply_overrides(recipe, name, seeds, rows, settings)
        plans.append(Plan(name, recipe, source_files, replacements))
        for model_id in filter(replacements.__contains__, plans[-1].local_models):
            directory_name = replacements[model_id].path.name
            changes[name].append(f"{model_id} read from the directory {directory_name}")
    for model_id in set(replacements).difference(*(plan.local_models for plan in plans)):
        logger.info("Note: --replace names %s, which these recipes do not use", model_id)
    local_inputs = [*source_files.values(), *(plan.local_models.values() for plan in plans)]
    _check_overlap(output_directory, [item.path for group in local_inputs for item in group])

    output_directory.mkdir(parents=True, exist_ok=True)
    (output_directory / _MARKER_FILE).touch()
    for plan in plans:
        save_plan(plan, changes[plan.name], output_directory)
    tasks = _create_tasks(plans, keep, output_directory)
    if failures := run_tasks(tasks, jobs, output_directory / "logs", _SLOW_IMPORTS):
        listing = "".join(f"\n  {failure}" for failure in failures)
        raise MpcError(
            f"some steps failed:{listing}\nThe same command resumes the run, and --summary "
            "shows the finished rows"
        )
    return rebuild_summaries(output_directory, list(recipes))


def _list_paths(paths: Paths) -> list[str | Path]:
    return [paths] if isinstance(paths, str | Path) else list(paths)


def _load_recipes(names_or_files: Paths) -> dict[str, Recipe]:
    recipes: dict[str, Recipe] = {}
    for name_or_file in dict.fromkeys(_list_paths(names_or_files)):
        if (name := Path(name_or_file).stem) in recipes:
            raise MpcError(f"two recipes are called {name}; rename {name_or_file}")
        recipes[name] = load_recipe(name_or_file)
    if not recipes:
        raise MpcError("name a recipe; `hf-mpc reproduce --list` shows the built-in ones")
    return recipes


def _check_rows(rows: Sequence[str], recipes: Mapping[str, Recipe]) -> None:
    valid_rows = dict.fromkeys(row for recipe in recipes.values() for row in recipe.rows)
    if unknown := [row for row in rows if row not in valid_rows]:
        raise MpcError(f"there is no row {unknown[0]!r}; choose from {', '.join(valid_rows)}")


def _check_overlap(output_directory: Path, input_paths: Sequence[Path]) -> None:
    check_output(output_directory, overwrite=True, marker=_MARKER_FILE, inputs=input_paths)
    # Results inside an input would change its hash, and so invalidate themselves.
    if parent := next((path for path in input_paths if path in output_directory.parents), None):
        raise MpcError(
            f"the output {output_directory} is inside the input {parent}; choose another --out"
        )


def _resolve_sources(
    sources: Paths | Mapping[str, Paths], recipes: Mapping[str, Recipe]
) -> dict[str, list[LocalInput]]:
    training_corpora = {recipe.data for recipe in recipes.values()}
    paths_by_corpus = dict(sources) if isinstance(sources, Mapping) else {"": sources}
    if unnamed_paths := _list_paths(paths_by_corpus.pop("", ())):
        corpus, path = min(training_corpora), unnamed_paths[0]
        if len(training_corpora) > 1:
            raise MpcError(f"say which corpus {path} is, as in --source {corpus}={path}")
        paths_by_corpus[corpus] = [*_list_paths(paths_by_corpus.get(corpus, ())), *unnamed_paths]
    valid_names = {*CORPORA, *training_corpora, "nps_chat"}
    for recipe in recipes.values():
        valid_names |= {part.corpus for part in (recipe.parser, recipe.pretraining) if part}
        valid_names |= {recipe.questions_from} if recipe.questions_from else set()
    if unknown := set(paths_by_corpus) - valid_names:
        raise MpcError(
            f"--source: no corpus is called {min(unknown)}; use {', '.join(sorted(valid_names))}"
        )
    return {
        corpus: list(map(_resolve_input, _list_paths(paths)))
        for corpus, paths in paths_by_corpus.items()
    }


def _resolve_models(directories: Mapping[str, str | Path]) -> dict[str, LocalInput]:
    for model_id, directory in directories.items():
        if not Path(directory, "config.json").expanduser().is_file():
            raise MpcError(
                f"--replace {model_id}: {directory} has no config.json; give a model directory"
            )
    return {model_id: _resolve_input(directory) for model_id, directory in directories.items()}


def _resolve_input(path: str | Path) -> LocalInput:
    require_paths(path)
    return LocalInput(Path(path).expanduser().resolve())


def _create_tasks(
    plans: Sequence[Plan], keep: bool | Sequence[str], output_directory: Path
) -> dict[str, Task]:
    """Return the missing work in order: shared steps, every row's first seed, further seeds."""
    runs = [(plan.recipe.seeds.index(run.seed), plan, run) for plan in plans for run in plan.runs]
    models: dict[str, tuple[Step, str, dict[str, Step]]] = {}
    kept_names = set()
    for seed_index, plan, run in sorted(runs, key=lambda entry: entry[0]):
        title = f"{plan.name}/{run.row}, seed {run.seed}"
        _, _, measurements = models.setdefault(run.training.name, (run.training, title, {}))
        measurements |= {step.name: step for step in run.measurements.values()}
        if seed_index == 0 and (keep if isinstance(keep, bool) else run.row in keep):
            kept_names.add(run.training.name)

    shared_tasks: dict[str, Task] = {}

    def add_shared_tasks(steps: Iterable[Step]) -> frozenset[str]:
        """Add a task for each incomplete step and its dependencies; return the steps' names."""
        missing = [s for s in steps if s.type != "train" and not s.is_complete(output_directory)]
        for step in missing:
            function = partial(execute_shared_step, step, output_directory)
            dependencies = add_shared_tasks(step.iterate_dependencies())
            shared_tasks[step.name] = Task(step.name, function, dependencies)
        return frozenset(step.name for step in missing)

    model_tasks = {}
    for name, (training, title, measurements) in models.items():
        steps, is_kept = list(measurements.values()), name in kept_names
        lacks_weights = is_kept and not get_kept_model_path(name, output_directory).exists()
        if lacks_weights or not all(step.is_complete(output_directory) for step in steps):
            inputs = [item for step in (training, *steps) for item in step.iterate_dependencies()]
            family = get_family(training.options["model"])
            function = partial(
                train_and_measure, training, steps, family, is_kept, output_directory
            )
            model_tasks[name] = Task(title, function, add_shared_tasks(inputs))
    add_shared_tasks(step for plan in plans for step in plan.baseline_steps.values())
    return shared_tasks | model_tasks
