"""annotators.json contains no identifiers, however often the training text repeats them."""

import json

import pytest

from hf_mpc.annotators.dataset import annotate_data
from hf_mpc.annotators.fitting import load_or_fit_annotators
from hf_mpc.annotators.identifiers import MASK_TOKEN, mask_identifiers
from hf_mpc.annotators.vocabulary import MIN_THREAD_COUNT, remove_identifiers
from hf_mpc.data.corpus import load_corpus
from tests.annotators.chat import make_help_threads, make_message, write_dataset

# Each text, with the substrings that must not be saved.
PRIVATE_TEXTS = {
    "/home/jsmith/layoffs_2027.xlsx": ["jsmith", "layoff"],
    r"C:\Users\kwong\Draft Merger Terms.docx": ["kwong", "merger"],
    r"\\vaultnas\payroll": ["vaultnas", "payroll"],
    "zeus.corp.internal": ["zeus"],
    "prod-billing-db": ["billing"],
    "buildbox7": ["buildbox"],
    "smb://quarry/severance": ["quarry", "severance"],
    "https://wiki.example.org/acquisition": ["acquisition"],
    "mlopez@example.org": ["mlopez"],
    "10.20.30.40:8443": ["10.20", "8443"],
    "fe80::1ff:fe23": ["fe80", "fe23"],
    "PASSWORD=tangerine": ["tangerine"],
    "`deploy moonshot`": ["moonshot"],
    "42 Juniper Street, Leeds": ["juniper", "leeds"],
    "host: hermes": ["hermes"],
}
NAMES_USED_AS_WORDS = ["jsmith", "zeus", "vaultnas", "mlopez", "hermes"]


def test_fitted_annotators_contain_no_identifiers(tmp_path):
    threads = make_help_threads(100)
    for index, thread in enumerate(threads[:30]):
        for text in [*PRIVATE_TEXTS, *NAMES_USED_AS_WORDS]:
            text = f"curious regarding the {text} and the firewall at {index + 1000}"
            thread.append(make_message("user1", text, 0, "question"))
    for index, thread in enumerate(threads[: MIN_THREAD_COUNT - 1]):
        thread.append(make_message("user1", f"the bluebird at {index + 1000}", 0, "question"))
    data = write_dataset(tmp_path / "secret-project", train=threads)
    annotate_data(data, tmp_path / "out", questions_from=data)

    content = (tmp_path / "out" / "annotators.json").read_text()
    for component in ("questions", "topics", "entities"):
        assert "firewall" in json.dumps(json.loads(content)[component])
    private_words = [word for words in PRIVATE_TEXTS.values() for word in words]
    private_words += ["bluebird", "secret-project", MASK_TOKEN]
    assert [word for word in private_words if word in content] == []


@pytest.mark.parametrize(
    "text",
    ["user2: isn't it (really) broken?", "/me has windows 7 :)", "hi,there... これは何ですか？"],
)
def test_ordinary_text_is_not_masked(text):
    assert mask_identifiers(text) == text


def test_masking_keeps_trailing_punctuation():
    assert mask_identifiers("is it in /etc/fstab?") == f"is it in {MASK_TOKEN}?"


def test_identifiers_in_earlier_annotators_are_not_reused(tmp_path):
    path = "/home/jsmith/layoffs.xlsx"
    saved = {
        "format_version": 1,
        "questions": {"weights": {f"w1 {path} w": 1, "w1 how w": 2}, "bias": 0, "source": "hr"},
        "topics": {"words": [["disk", path]], "stems": [[["disk"], [[0, 99]]], [[path], [[0, 9]]]]},
        "entities": {"terms": ["disk", "db1.corp"], "phrases": ["hard drive", f"open {path}"]},
    }
    data = write_dataset(tmp_path / "data", train=make_help_threads(2))
    (data / "annotators.json").write_text(json.dumps(saved))
    corpus = load_corpus(data)
    corpus.metadata["annotators"] = {}

    parts = load_or_fit_annotators(corpus, questions=True, topics=True, entities=True).parts
    assert parts["questions"]["weights"] == {"w1 how w": 2}
    assert parts["questions"]["source"] != "hr"
    assert (parts["topics"]["words"], len(parts["topics"]["stems"])) == ([["disk"]], 1)
    assert (parts["entities"]["terms"], parts["entities"]["phrases"]) == (["disk"], ["hard drive"])


def test_seed_terms_are_kept_when_annotators_are_reused(tmp_path):
    data = write_dataset(tmp_path / "data", train=make_help_threads(2))
    annotate_data(data, tmp_path / "out", seed_terms=["apt-get"])
    saved = json.loads((tmp_path / "out" / "annotators.json").read_text())
    assert remove_identifiers(saved) == saved
    assert saved["entities"]["terms"] == ["apt-get"]
