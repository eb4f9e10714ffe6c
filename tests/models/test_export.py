"""The remote code that a model repo holds."""

import ast
import subprocess
import sys

import pytest
from transformers import AutoModel, AutoTokenizer

from hf_mpc import load_model
from hf_mpc.models import export
from hf_mpc.models.registry import get_family
from tests.tiny import FAMILIES, THREAD

pytestmark = pytest.mark.usefixtures("isolate_remote_code")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_repo_has_a_few_files_that_need_only_torch_and_transformers(family, tmp_path):
    export.export_remote_code(get_family(family).model_class, tmp_path)
    trees = [ast.parse(p.read_text(), feature_version=(3, 12)) for p in tmp_path.glob("*.py")]
    assert 0 < len(trees) <= 10
    imported = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Import):
            imported |= {alias.name.split(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and not node.level:
            imported.add(node.module.split(".")[0])
    # transformers itself requires numpy and regex.
    assert imported - sys.stdlib_module_names <= {"torch", "transformers", "numpy", "regex"}
    undefined_names = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F811,F821"]
    subprocess.run([*undefined_names, "--target-version=py312", tmp_path], check=True)


@pytest.mark.parametrize("family", FAMILIES)
def test_remote_code_replies_as_the_package_does_and_saves_itself(runs, family, tmp_path):
    model, tokenizer = load_model(runs(family), device="cpu")
    expected = model.reply(tokenizer, THREAD, n=2)
    remote = AutoModel.from_pretrained(runs(family), trust_remote_code=True)
    assert type(remote.layout(tokenizer)).__module__.startswith("transformers_modules")
    remote.save_pretrained(tmp_path)
    for loaded in (remote, AutoModel.from_pretrained(tmp_path, trust_remote_code=True)):
        assert loaded.reply(tokenizer, THREAD, n=2) == expected


@pytest.mark.parametrize("family", ["bart", "causal"])
def test_save_pretrained_uploads_a_repo_that_loads(runs, family, hub, tmp_path):
    model, _ = load_model(runs(family), device="cpu")
    model.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="ana/saved", private=True)
    remote = AutoModel.from_pretrained("ana/saved", trust_remote_code=True)
    assert remote.annotators.to_dict() == model.annotators.to_dict()
    tokenizer = AutoTokenizer.from_pretrained(runs(family), trust_remote_code=True)
    assert remote.reply(tokenizer, THREAD) == model.reply(tokenizer, THREAD)


def test_two_modules_of_one_file_cannot_define_the_same_name():
    sources = {f"hf_mpc.utils.{name}": '"""A module."""\n\n_LIMIT = 1\n' for name in "ab"}
    with pytest.raises(ImportError, match="both define _LIMIT"):
        export._merge_modules("common", sources)
