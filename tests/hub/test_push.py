"""What `push` uploads, what it rejects, and the generated cards."""

import json
import shutil

import pytest
from huggingface_hub import DatasetCard, ModelCard

from hf_mpc.cli.main import main
from hf_mpc.data.pipeline import prepare
from hf_mpc.errors import MpcError
from hf_mpc.hub.evaluations import save_evaluation
from hf_mpc.hub.model_card import model_card, write_card
from hf_mpc.hub.push import push
from hf_mpc.models.loading import load_model
from tests import tiny
from tests.hub.loopback import Repo

METRICS = {
    "bits_per_byte",
    "perplexity",
    *(f"{x}_accuracy" for x in ("act", "speaker", "addressee")),
}


@pytest.fixture
def run(runs, tmp_path):
    return shutil.copytree(runs("bart", lora=True), tmp_path / "run")


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("adapter", [False, True])
def test_model_upload_omits_other_files_and_training_text(hub, run, adapter):
    for name in ("optimizer.pt", "train.log", "notes.py", ".env", "adapter/threads.json"):
        (run / name).write_text("private")
    push(run, "ana/m", adapter=adapter)
    weights = ["adapter_config.json", "adapter_model.safetensors"]
    assert {name for name in hub.repos["model", "ana/m"].files if not name.endswith(".py")} == {
        *(weights if adapter else ["model.safetensors"]),
        *("README.md", "config.json", "generation_config.json", "annotators.json"),
        *("tokenizer.json", "tokenizer_config.json"),
    }
    for repo in hub.repos.values():
        assert b"private" not in repo.files.values()
        for message_text in (text for texts in tiny.TEXTS_BY_ACT.values() for text in texts):
            assert not any(message_text.encode() in content for content in repo.files.values())


def test_dataset_upload_omits_other_files(hub, data, tmp_path, capsys):
    directory = shutil.copytree(data, tmp_path / "data")
    (directory / "export.csv").write_text("private")
    assert main(["push", str(directory), "chat"]) == 0
    assert capsys.readouterr().out == f"{hub.url}/datasets/ana/chat\n"
    repo = hub.repos["dataset", "ana/chat"]
    splits = {f"threads/{split}.parquet" for split in ("train", "validation", "test")}
    assert repo.private
    assert set(repo.files) == {"README.md", "dataset.json", *splits}

    (directory / "threads" / "test.parquet").unlink()
    push(directory, "chat")
    assert "threads/test.parquet" not in repo.files


def test_interrupted_upload_changes_no_local_file_and_can_be_retried(hub, run, capsys):
    before, argv = read_files(run), ["push", str(run), "ana/m", "--adapter"]
    hub.drop = "ana/m/commit"  # after the base has arrived
    assert main(argv) == 1
    assert "run the same command again" in capsys.readouterr().err
    hub.drop = None
    assert main(argv) == 0
    assert [repo.commits for repo in hub.repos.values()] == [1, 1]
    assert read_files(run) == before


def test_invalid_directory_creates_no_repo(hub, run, runs, tmp_path):
    with pytest.raises(MpcError, match=r"has no run\.json or dataset\.json"):
        push(tmp_path, "ana/m")
    with pytest.raises(MpcError, match="has no adapter"):
        push(runs("bart"), "ana/m", adapter=True)
    (code_file := min(run.glob("*.py"))).unlink()
    with pytest.raises(MpcError, match=f"{code_file.name} is missing"):
        push(run, "ana/m")
    for text, message in [("{", "corrupt"), ("{}", "corrupt"), ('{"format_version": 99}', "newer")]:
        (run / "run.json").write_text(text)
        with pytest.raises(MpcError, match=message):
            push(run, "ana/m")
    assert not hub.repos


def test_card_states_the_run_metadata(run):
    update_json(run / "run.json", base={"id": "facebook/bart-base", "revision": "abc123"})
    metadata = json.loads((run / "run.json").read_text())
    card = ModelCard(str(model_card(run, "ana/m")))
    assert (card.data.base_model, card.data.license) == ("facebook/bart-base", "apache-2.0")
    assert {(r.dataset_split, r.metric_type): r.metric_value for r in card.data.eval_results} == {
        (split, metric): round(metadata["scores"][split][metric], 4)
        for split in ("validation", "test")
        for metric in metadata["scores"][split].keys() & METRICS
    }
    for fact in ("revision: abc123", "lora: true", metadata["hardware"]["device"], "Chernyavskiy"):
        assert fact in card.text


def test_card_escapes_names_from_the_data(run):
    markup = "<b>[x](y)\n# z"
    data = json.loads((run / "run.json").read_text())["data"]
    update_json(run / "run.json", data=data | {"hub_id": markup}, scores={})
    layout = json.loads((run / "config.json").read_text())["layout"]
    update_json(run / "config.json", layout=layout | {"acts": [markup]})
    text = model_card(run, "ana/m").text
    assert text.count(r"&lt;b&gt;\[x\](y) # z") == 2
    assert "Not scored" in text


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"theirs"},
        {"README.md": b"# My project", "pytorch_model.bin": b"theirs"},
        {"README.md": b"# My project"},
        {"dataset.json": b'{"format_version": 1}', "threads/train.parquet": b"theirs"},
    ],
)
def test_unrelated_repo_is_left_unchanged(hub, run, data, files):
    for repo_type in ("model", "dataset"):
        hub.repos[repo_type, "ana/m"] = Repo(private=True)
        hub.repos[repo_type, "ana/m"].add_commit(files)
    for directory, adapter in [(run, False), (run, True), (data, False)]:
        with pytest.raises(MpcError, match="choose another repo name"):
            push(directory, "ana/m", adapter=adapter)
    assert [repo.commits for repo in hub.repos.values()] == [1, 1]


def test_second_push_deletes_earlier_code_and_keeps_the_users_files(hub, run):
    push(run, "ana/m")
    repo, expected = hub.repos["model", "ana/m"], dict(hub.repos["model", "ana/m"].files)
    code_name = min(name for name in expected if name.endswith(".py"))
    earlier_code = {code_name: b"from .earlier import x\n" + expected[code_name], "earlier.py": b""}
    user_files = {"example.py": b"mine", "model.fp16.safetensors": b"mine"}
    repo.add_commit(expected | earlier_code | user_files)
    push(run, "ana/m")
    assert repo.files == expected | user_files


def test_edited_model_card_is_uploaded(hub, run):
    assert write_card(run)
    push(run, "ana/m")
    repo, path = hub.repos["model", "ana/m"], run / "README.md"
    assert repo.files["README.md"].decode() == str(model_card(run, "ana/m"))
    path.write_text(path.read_text().replace("## Use", "My own words.\n\n## Use"))
    assert not write_card(run)
    push(run, "ana/m")
    assert repo.files["README.md"].decode() == path.read_text().replace('"run"', '"ana/m"')
    push(run, "ana/m", adapter=True)
    card = ModelCard(repo.files["README.md"].decode())
    assert "My own words." in card.text
    assert card.data.base_model.startswith("ana/m-base-")


@pytest.mark.parametrize("kept_length", [0, None])
def test_card_edited_on_the_hub_is_not_replaced(hub, run, kept_length):
    push(run, "ana/m")
    repo = hub.repos["model", "ana/m"]
    edited_card = repo.files["README.md"][:kept_length] + b"My own words."
    repo.add_commit(repo.files | {"README.md": edited_card})
    with pytest.raises(MpcError, match=r"README\.md of ana/m was edited"):
        push(run, "ana/m")
    assert repo.commits == 2


def test_edited_dataset_card_keeps_the_configs_that_loading_needs(hub, data, tmp_path):
    directory = shutil.copytree(data, tmp_path / "data")
    (directory / "README.md").write_text("---\nlicense: mit\n---\nMy own words.", "utf-8-sig")
    push(directory, "ana/chat")
    card = DatasetCard(hub.repos["dataset", "ana/chat"].files["README.md"].decode())
    assert (card.text, card.data.license) == ("My own words.", "mit")
    assert card.data.configs[0]["config_name"] == "threads"
    (directory / "README.md").write_text("---\nlicense: [\n---\n")
    with pytest.raises(MpcError, match="YAML header"):
        push(directory, "ana/chat")


def test_public_data_without_pseudonyms_needs_consent(hub, data, tmp_path):
    prepare(tiny.write_table(tmp_path / "table.jsonl"), tmp_path / "raw", anonymize=False)
    argv = ["push", str(tmp_path / "raw"), "ana/open", "--public"]
    assert main(argv) == 1
    assert not hub.repos
    assert main([*argv, "--allow-personal-data"]) == 0

    push(tmp_path / "raw", "ana/chat")
    with pytest.raises(MpcError, match="would also expose"):
        push(data, "ana/chat", public=True)
    assert hub.repos["dataset", "ana/chat"].private


def test_public_model_needs_consent_if_it_or_its_base_had_no_pseudonyms(hub, run, tmp_path):
    derived = shutil.copytree(run, tmp_path / "derived")
    update_json(derived / "run.json", base={"id": str(run), "revision": None})
    data = json.loads((run / "run.json").read_text())["data"]
    update_json(run / "run.json", data=data | {"pseudonyms": False})
    for directory in (run, derived):
        with pytest.raises(MpcError, match="--allow-personal-data"):
            push(directory, "ana/m", public=True)
    assert not hub.repos
    push(run, "ana/m", public=True, allow_personal_data=True)
    assert not hub.repos["model", "ana/m"].private


def test_card_names_no_data_directory_and_has_valid_dataset_ids(hub, run):
    data = json.loads((run / "run.json").read_text())["data"]
    update_json(run / "run.json", data=data | {"name": "layoffs_2027"})
    row = {"label": "BLEU", "format": ".1f", "variant": "v", "value": 1.0, "low": 0, "high": 2}
    evaluation = {"hub_id": None, "split": "test", "replies": 9, "threads": 3, "decoding": {}}
    evaluation |= {"parser": None, "metrics": {"bleu": row | {"beside": {}}}}
    sources = [{"data": "layoffs_2027"}, {"data": "layoffs_2028"}, {"title": "Ubuntu IRC"}]
    for index, source in enumerate(sources):
        save_evaluation(run, f"test-{index}", evaluation | source)
    push(run, "ana/m")
    files = hub.repos["model", "ana/m"].files
    assert not any(b"layoffs" in content for content in files.values())
    results = ModelCard(files["README.md"].decode()).data.eval_results
    expected_ids = ["private-dataset", "private-dataset-2", "ubuntu-irc"]
    assert [r.dataset_type for r in results if r.dataset_split == "test"] == expected_ids


def test_causal_adapter_with_a_local_base_is_rejected(hub, runs):
    with pytest.raises(MpcError, match=r"local base.*omit --adapter"):
        push(runs("causal", lora=True), "ana/m", adapter=True)
    assert not hub.repos


def test_sharded_weights_replace_a_single_file_and_vice_versa(hub, runs, tmp_path):
    directory = shutil.copytree(runs("causal", lora=True), tmp_path / "sharded")
    model, _ = load_model(directory)
    (directory / "model.safetensors").unlink()
    model.save_pretrained(directory, max_shard_size="50KB")
    for source in (runs("causal", lora=True), directory, runs("causal", lora=True)):
        push(source, "ana/m")
        uploaded = {name for name in hub.repos["model", "ana/m"].files if ".safetensors" in name}
        assert uploaded == {path.name for path in source.glob("model*.safetensors*")}
        assert (len(uploaded) > 2) == (source == directory)
