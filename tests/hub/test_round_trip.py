"""Push to the loopback Hub, then use the repos in one process that cannot import hf_mpc."""

import json
import os
import re
import subprocess
import sys
import tarfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import torch

from hf_mpc.hub.push import push
from hf_mpc.models.loading import load_model
from hf_mpc.training.run import train
from tests import tiny
from tests.corpora.scripts import ROOT, load_script_corpus
from tests.hub import isolated_client
from tests.hub.loopback import Repo

TASKS = {
    "bart": "AutoModelForSeq2SeqLM",
    "t5": "AutoModelForSeq2SeqLM",
    "gpt2": "AutoModelForCausalLM",
}
# How a run is trained, and whether each push to its repo is of the adapter.
CASES = {
    "full": ({}, [False]),
    "merged-over-adapter": ({"lora": True}, [True, False]),
    "adapter-over-merged": ({"lora": True}, [False, True]),
}
if find_spec("bitsandbytes"):
    CASES |= {"qlora": ({"qlora": True}, [False]), "qlora-adapter": ({"qlora": True}, [True])}
ADAPTERS = [case for case, (_, pushes) in CASES.items() if pushes[-1]]
CONFIGS = ["threads", "D", "qstn_ent"]
each_family = pytest.mark.parametrize("family", tiny.TOKEN_FAMILIES)
CAUSAL_FORMS = ["merged", "adapter"]


@pytest.fixture(scope="module")
def work_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trip")


def push_causal_model(hub, base_directory, data, run_directory):
    """Train a LoRA run on a Hub base, and push each of its forms over the other."""
    hub.repos["model", "ana/stock"] = Repo(private=True)
    hub.repos["model", "ana/stock"].add_commit(
        {path.name: path.read_bytes() for path in base_directory.iterdir()}
    )
    settings = {"max_steps": 10, "learning_rate": 1e-2, "validations": 1, "precision": "fp32"}
    train(data, run_directory, base="ana/stock", lora=True, **tiny.SETTINGS | settings)
    for form in CAUSAL_FORMS:
        for adapter in (form != "adapter", form == "adapter"):
            push(run_directory, f"ana/causal-over-{form}", adapter=adapter)


@pytest.fixture(scope="module")
def get_job_result(open_hub, runs, bases, data, work_directory):
    """`get_job_result(name)` is the result of one job of the isolated client."""
    docs = (ROOT / "docs" / "hub.md").read_text(encoding="utf-8")
    recipe = re.search(r"```python\n(from peft.*?)```", docs, re.DOTALL)[1]
    jobs = []
    with open_hub() as hub:
        push_causal_model(hub, bases["causal"], data, work_directory / "causal")
        for form in CAUSAL_FORMS:
            jobs.append((f"stock {form}", "load_as_stock_model", [f"ana/causal-over-{form}"]))
        arguments = ["ana/causal-over-merged", "AutoModelForCausalLM"]
        jobs.append(("use causal", "load_with_auto_classes", arguments))
        jobs.append(("save causal", "save_and_reload", arguments))
        jobs.append(("tune causal", "fine_tune", [arguments[0], recipe]))
        jobs.append(("peft causal", "load_stock_adapter_with_peft", ["ana/causal-over-adapter"]))

        for family, task in TASKS.items():
            for case, (settings, pushes) in CASES.items():
                repo = f"ana/{family}-{case}"
                for adapter in pushes:
                    push(runs(family, **settings), repo, adapter=adapter)
                jobs.append((f"use {family} {case}", "load_with_auto_classes", [repo, task]))
                if case in ADAPTERS:
                    jobs.append((f"peft {family} {case}", "load_with_peft", [repo, task]))
            jobs.append((f"save {family}", "save_and_reload", [f"ana/{family}-full", task]))
            jobs.append((f"tune {family}", "fine_tune", [f"ana/{family}-full", recipe]))

        with tarfile.open(ROOT / "tests" / "formats" / "version-1.tar.xz") as archive:
            archive.extractall(work_directory / "format-1", filter="data")
        push(work_directory / "format-1" / "gpt2", "ana/format-1", adapter=True)
        jobs.append(("use format 1", "load_with_auto_classes", ["ana/format-1", TASKS["gpt2"]]))

        corpus = replace(load_script_corpus("molweni"), reading={}, configs=CONFIGS[1:])
        table = tiny.write_table(work_directory / "table.jsonl")
        corpus.build(work_directory / "data", sources=[table], tokenizer=str(bases["bart"]))
        push(work_directory / "data", "ana/data")
        jobs += [(config, "load_dataset_config", ["ana/data", config]) for config in CONFIGS]
        jobs.append(("data card", "run_dataset_card", ["ana/data"]))

        jobs.append(("enable package", "enable_package", []))
        jobs.append(("package causal", "load_with_package", ["ana/causal-over-adapter"]))
        (work_directory / "thread.json").write_text(json.dumps(isolated_client.THREAD))
        options = ["--model", "gpt2", "--base", "ana/gpt2-full", "--max-steps", "1"]
        jobs.append(("train", "run_command", ["train", "ana/data", "--out", "run", *options]))
        jobs.append(("push", "run_command", ["push", "run", "again", "--public"]))
        for case in ("full", "adapter-over-merged"):
            argv = ["reply", f"ana/bart-{case}", "thread.json", "--json"]
            jobs.append((f"reply {case}", "run_command", argv))

        (work_directory / "jobs.json").write_text(json.dumps(jobs))
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
        process = subprocess.run(
            [sys.executable, isolated_client.__file__, "jobs.json", "results.json"],
            cwd=work_directory,
            env=inherited | hub.environment(work_directory / "home"),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
    assert process.returncode == 0, process.stderr[-3000:]
    results = json.loads((work_directory / "results.json").read_text()) | {"repos": hub.repos}
    (work_directory / "log.txt").write_text(process.stdout + process.stderr)

    def get_result(name):
        assert "error" not in results[name], results[name]["error"]
        return results[name]

    return get_result


def assert_same_model(result, directory):
    model, tokenizer = load_model(directory)
    model.cpu()
    for logits in result["logits"]:
        torch.testing.assert_close(
            logits, isolated_client.compute_logits(model), atol=1e-4, rtol=1e-4
        )
    for replies in result["replies"]:
        assert replies == isolated_client.generate_greedy(model, tokenizer)
    return model


def are_different(first, second):
    return not torch.allclose(torch.tensor(first), torch.tensor(second), atol=1e-3)


@each_family
@pytest.mark.parametrize("case", CASES)
def test_auto_classes_pipeline_and_card_give_the_trained_model(get_job_result, runs, family, case):
    result = get_job_result(f"use {family} {case}")
    model = assert_same_model(result, runs(family, **CASES[case][0]))
    assert result["class"] == type(model).__name__
    assert result["annotators"] == model.annotators.to_dict()


@each_family
@pytest.mark.parametrize("case", ADAPTERS)
def test_peft_loads_the_adapter_on_its_base(get_job_result, runs, family, case):
    result = get_job_result(f"peft {family} {case}")
    assert_same_model(result, runs(family, **CASES[case][0]))
    assert are_different(result["base"], result["logits"][0])


@each_family
def test_remote_model_saves_and_reloads_without_package(get_job_result, runs, family):
    result = get_job_result(f"save {family}")
    assert_same_model(result, runs(family))
    assert result["code"] == sorted(path.name for path in runs(family).glob("*.py"))


def test_format1_model_is_pushed_with_its_own_remote_code(get_job_result, work_directory):
    assert_same_model(get_job_result("use format 1"), work_directory / "format-1" / "gpt2")


@pytest.mark.parametrize("form", CAUSAL_FORMS)
def test_causal_model_loads_as_the_stock_class(get_job_result, work_directory, form):
    result = get_job_result(f"stock {form}")
    assert_same_model(result, work_directory / "causal")
    assert result["is_stock_class"]
    assert (result["remote_modules"], result["pipeline_role"]) == ([], "assistant")


@pytest.mark.parametrize("job", ["use", "save", "package"])
def test_causal_model_replies_as_the_local_model(get_job_result, work_directory, job):
    assert_same_model(get_job_result(f"{job} causal"), work_directory / "causal")


def test_causal_adapter_is_one_repo_on_the_stock_base(get_job_result, work_directory):
    result, repos = get_job_result("peft causal"), get_job_result("repos")
    assert_same_model(result, work_directory / "causal")
    assert are_different(result["base"], result["logits"][0])
    assert sum(name.startswith("ana/causal") for _, name in repos) == len(CAUSAL_FORMS)
    files = repos["model", "ana/causal-over-adapter"].files
    assert set(files) == {
        *("adapter_config.json", "adapter_model.safetensors", "conversation_config.json"),
        *("README.md", "annotators.json", "generation_config.json", "chat_template.jinja"),
        *("tokenizer.json", "tokenizer_config.json"),
    }
    assert json.loads(files["adapter_config.json"])["revision"] == repos["model", "ana/stock"].head
    merged_files = repos["model", "ana/causal-over-merged"].files
    assert not any(name.startswith(("adapter", "conversation")) for name in merged_files)
    assert sum(name.endswith(".py") for name in merged_files) <= 10
    assert b'PARAMETER stop "<|endoftext|>"' in merged_files["Modelfile"]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_remote_model_fine_tunes_without_package(get_job_result, family):
    result = get_job_result(f"tune {family}")
    assert are_different(result["before"], result["trained"])
    torch.testing.assert_close(result["saved"], result["trained"], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("config", CONFIGS)
def test_dataset_config_loads_and_streams(get_job_result, work_directory, config):
    files = (work_directory / "data" / config).glob("*.parquet")
    expected_rows = {path.stem: pq.read_table(path).to_pylist() for path in files}
    assert set(expected_rows) == {"train", "validation", "test"}
    assert get_job_result(config) == {"loaded": expected_rows, "streamed": expected_rows}


def test_dataset_card_snippet_runs(get_job_result):
    assert get_job_result("data card") == get_job_result("threads")["loaded"]["train"][0]


def test_commands_take_repo_ids(get_job_result):
    assert get_job_result("train")["status"] == get_job_result("push")["status"] == 0
    card = get_job_result("repos")["model", "ana/again"].files["README.md"].decode()
    assert "base_model: ana/gpt2-full" in card
    assert "datasets:\n- ana/data" in card
    for case in ("full", "adapter-over-merged"):
        assert json.loads(get_job_result(f"reply {case}")["printed"])[0]["text"]


def test_each_push_is_one_commit_of_a_private_repo_without_local_paths(
    get_job_result, tmp_path_factory
):
    repos = get_job_result("repos")
    assert [name for (_, name), repo in repos.items() if not repo.private] == ["ana/again"]
    for (_, name), repo in repos.items():
        assert repo.commits == (2 if re.search("-over-[a-z]+$", name) else 1)
        for files in repo.history.values():
            for path, content in files.items():
                for local_path in (tmp_path_factory.getbasetemp(), Path(__file__).parents[2]):
                    assert os.fsencode(local_path) not in content, (name, path)


def test_client_connects_only_to_loopback(get_job_result):
    assert get_job_result("refused") == []
