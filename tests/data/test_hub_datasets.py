"""Load datasets by Hub id, from a loopback Hub and then from the cache."""

import json
import os
import subprocess
import sys

import pytest
import yaml

from hf_mpc.data.pipeline import prepare
from tests.data.helpers import write_chat_table, write_file
from tests.hub.loopback import Hub

REPOS = ("prepared", "foreign", "named-config", "other-configs")
SCRIPT = f"""
import json, os
import datasets
from huggingface_hub import create_repo, upload_folder
from hf_mpc.data.corpus import load_corpus
from hf_mpc.errors import MpcError

datasets.config.USE_PARQUET_EXPORT = False
for name in () if os.environ.get("HF_HUB_OFFLINE") == "1" else {REPOS}:
    create_repo(f"ana/{{name}}", repo_type="dataset")
    upload_folder(repo_id=f"ana/{{name}}", folder_path=name, repo_type="dataset")
results = {{"local": load_corpus("prepared").fingerprint}}
for name in (*{REPOS}, "absent"):
    try:
        corpus = load_corpus(f"ana/{{name}}")
        message = corpus.splits["train"][0]["messages"][1]
        results[name] = [corpus.hub_id, corpus.pseudonyms, corpus.fingerprint, message]
    except MpcError as error:
        results[name] = str(error)
print(json.dumps(results))
"""
MESSAGES = [
    {"speaker": "ana", "text": "a", "role": None, "time": "2024-03-01 00:00:00"},
    {"speaker": "bo7", "text": "b", "role": "staff", "time": "2024-03-02 00:00:00"},
]


def write_foreign_dataset(directory, configs):
    write_file(directory / "train.jsonl", [{"thread_id": 1, "messages": MESSAGES}])
    if configs:
        header = {"configs": [{"config_name": c, "data_files": "train.jsonl"} for c in configs]}
        write_file(directory / "README.md", f"---\n{yaml.safe_dump(header)}---\n")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The output of `SCRIPT`, online and then offline."""
    directory = tmp_path_factory.mktemp("hub_datasets")
    threads = {f"t{n}": [("ana", "a"), ("bo7", "b")] for n in range(5)}
    prepare(write_chat_table(directory / "t.jsonl", threads), directory / "prepared")
    write_foreign_dataset(directory / "foreign", [])
    write_foreign_dataset(directory / "named-config", ["pairs", "threads"])
    write_foreign_dataset(directory / "other-configs", ["de", "en"])

    def run_script(environment):
        command = [sys.executable, "-c", SCRIPT]
        return json.loads(subprocess.check_output(command, cwd=directory, env=environment))

    with Hub() as hub:
        environment = os.environ | hub.environment(directory / "home")
        online = run_script(environment)
    return online, run_script(environment | {"HF_HUB_OFFLINE": "1"})


def test_prepared_dataset_keeps_its_metadata(results):
    online, _ = results
    assert online["prepared"][:3] == ["ana/prepared", True, online["local"]]


@pytest.mark.parametrize("name", ["foreign", "named-config"])
def test_foreign_dataset_is_validated(results, name):
    _, pseudonyms, _, message = results[0][name]
    assert not pseudonyms
    assert message == MESSAGES[1] | {"reply_to": 0, "act": None, "time": 1709337600}


def test_errors_name_the_cause(results):
    online, offline = results
    assert "has several configs (de, en)" in online["other-configs"]
    assert online["absent"].startswith("ana/absent is neither")
    assert "HF_HUB_OFFLINE" in offline["absent"]


@pytest.mark.parametrize("name", ["prepared", "foreign", "named-config"])
def test_cached_dataset_loads_offline(results, name):
    online, offline = results
    assert offline[name] == online[name]
