import errno
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hf_mpc.cli.main import main
from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import load_cases
from hf_mpc.models.loading import load_model
from hf_mpc.rating.setup import open_study
from hf_mpc.rating.statistics import compute_krippendorff_alpha, compute_sign_test
from hf_mpc.rating.study import STUDY_FILE, Rating, RatingConflictError, Study
from hf_mpc.rating.summary import summarize_ratings
from hf_mpc.utils.manifest import MANIFEST_FILE
from tests import tiny
from tests.rating.studies import create_study


def save_rating(study, rater, item, better, coherence=(2, 0), meaningfulness=(1, 1)):
    """Save a rating that is given in the models' order, as the rater would enter it."""
    rating = Rating(better=better, coherence=coherence, meaningfulness=meaningfulness)
    tea_first = study.get_replies(rater, item)[0].startswith("tea")
    study.save(rater, item, rating if tea_first else rating.swap_replies())


def test_order_is_random_but_fixed_for_an_item_and_rater(tmp_path):
    def get_order(study, rater):
        return [study.get_replies(rater, item)[0].startswith("tea") for item in range(200)]

    ana = get_order(create_study(tmp_path / "a", 200), "ana")
    assert 80 < sum(ana) < 120
    assert ana == get_order(Study(tmp_path / "a"), " ANA ")
    assert ana != get_order(Study(tmp_path / "a"), "raj")
    assert ana != get_order(create_study(tmp_path / "b", 200, key="other"), "ana")


def test_summary_matches_manual_calculation(tmp_path, capsys):
    study = create_study(tmp_path, items=5)
    for item, (better, coherence) in enumerate(
        [(0, (2, 0)), (0, (2, 1)), (1, (0, 1)), (0, (1, 0))]
    ):
        save_rating(study, "ana", item, better, coherence)
    for item, (better, coherence) in enumerate([(0, (2, 0)), (None, (1, 1)), (0, (2, 1))]):
        save_rating(study, "r|aj", item, better, coherence)
    summary = summarize_ratings(tmp_path)
    # The first model wins items 0, 1 and 3; the votes on item 2 cancel.
    assert summary["models"] == {
        "runs/alder": {"better": 3, "coherence": (2 + 1.5 + 1 + 1) / 4, "meaningfulness": 1},
        "runs/birch": {"better": 0, "coherence": (0 + 1 + 1 + 0) / 4, "meaningfulness": 1},
    }
    assert (summary["equal"], summary["sign_test_p"]) == (1, 2 / 2**3)
    # Preferences: 6 answers counted 4, 1, 1; 2 pairs differ, against 4 + 4 + 1 across all.
    # Coherence: 12 answers counted 3, 5, 4, so d(0,1) = 4², d(1,2) = 4.5² and d(0,2) = 8.5².
    expected_disagreement = 3 * 5 * 4**2 + 5 * 4 * 4.5**2 + 3 * 4 * 8.5**2
    assert summary["agreement"] == {
        "preference": pytest.approx({"observed": 1 / 3, "alpha": 1 - 5 * 2 / 9}),
        "coherence": pytest.approx(
            {"observed": 4 / 6, "alpha": 1 - 11 * (4.5**2 + 8.5**2) / expected_disagreement}
        ),
        "meaningfulness": {"observed": 1, "alpha": None},
    }
    assert main(["rate", "--out", str(tmp_path), "--summary", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == summary
    assert main(["rate", "--out", str(tmp_path), "--summary"]) == 0
    output = capsys.readouterr().out
    assert "4 of 5 items rated, by ana (4), r\\|aj (3)." in output
    assert "| runs/alder | 3 | 1.38 | 1.00 |" in output


def test_more_raters_do_not_inflate_the_sign_test(tmp_path):
    study = create_study(tmp_path, items=6)
    for rater in ("ana", "raj", "kim"):
        for item in range(6):
            save_rating(study, rater, item, better=int(item == 0))
        assert summarize_ratings(tmp_path)["sign_test_p"] == 2 * (1 + 6) / 64


def test_statistics_agree_with_references():
    from scipy.stats import binomtest

    assert compute_sign_test(62, 83) == pytest.approx(binomtest(62, 145).pvalue)
    assert compute_sign_test(0, 0) == compute_sign_test(1500, 1500) == 1
    # Krippendorff's example with four observers and missing answers, a string per unit.
    units = [
        "111",
        "2232",
        "3333",
        "3333",
        "2222",
        "1234",
        "4444",
        "1121",
        "2222",
        "555",
        "11",
        "3",
    ]
    units = [[*map(int, unit)] for unit in units]
    assert compute_krippendorff_alpha(units, ordinal=False) == pytest.approx(0.743, abs=5e-4)
    assert compute_krippendorff_alpha(units, ordinal=True) == pytest.approx(0.815, abs=5e-4)


def test_concurrent_raters_lose_nothing_and_resume(tmp_path):
    create_study(tmp_path, items=11)
    jobs = [(rater, item) for item in range(10) for rater in ("ana", "../raj", "李")]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(lambda job: save_rating(Study(tmp_path), *job, better=1), jobs))
    assert summarize_ratings(tmp_path)["raters"] == {"ana": 10, "../raj": 10, "李": 10}
    assert (Study(tmp_path).find_next_item("Ana"), Study(tmp_path).find_next_item("new")) == (10, 0)


def test_full_disk_keeps_the_earlier_ratings(tmp_path, monkeypatch):
    def fail_with_full_disk(descriptor):
        os.ftruncate(descriptor, 10)
        raise OSError(errno.ENOSPC, "No space left on device")

    study = create_study(tmp_path)
    save_rating(study, "ana", 0, better=0)
    with monkeypatch.context() as patch, pytest.raises(MpcError, match=r"not saved \(No space"):
        patch.setattr(os, "fsync", fail_with_full_disk)
        save_rating(study, "ana", 1, better=0)
    assert summarize_ratings(tmp_path)["raters"] == {"ana": 1}


def test_copied_foreign_and_corrupt_files_are_reported(tmp_path):
    study = create_study(tmp_path)
    with pytest.raises(MpcError, match="no ratings yet"):
        summarize_ratings(tmp_path)
    save_rating(study, "ana", 0, better=0)
    (path,) = tmp_path.glob("ratings/*.json")
    copy = shutil.copy(path, path.with_name("copy.json"))
    with pytest.raises(MpcError, match=r"copy\.json holds ana's ratings"):
        summarize_ratings(tmp_path)
    copy.unlink()
    create_study(tmp_path, text="edited")
    with pytest.raises(MpcError, match=f"{path.name} rates other replies"):
        summarize_ratings(tmp_path)
    path.write_text(path.read_text().replace('"better":0', '"better":7'))
    with pytest.raises(MpcError, match=r"corrupt: field `ratings\.0\.better`"):
        open_study(tmp_path)


def test_study_is_created_once_and_detects_changed_inputs(runs, tmp_path):
    models = [shutil.copytree(runs("bart"), tmp_path / "bart"), runs("gpt2")]
    out, table = tmp_path / "study", tiny.write_table(tmp_path / "table.jsonl")
    study = open_study(out, models, table, limit=6, split="train")
    assert {path.name for path in out.iterdir()} == {STUDY_FILE, MANIFEST_FILE}
    assert len(study.items) == 6
    for side, source in enumerate(models):
        model, tokenizer = load_model(source)
        for item in study.items:
            (reply,) = model.reply(tokenizer, item.messages, speaker=item.speaker, to=item.to)
            assert item.replies[side] == reply["text"]

    assert open_study(out).id == open_study(out, models[::-1], table, limit=6).id == study.id
    with pytest.raises(MpcError, match="limit 6, not 9"):
        open_study(out, models, table, limit=9)
    table.write_text(table.read_text().replace("the", "a"))
    with pytest.raises(MpcError, match="other data"):
        open_study(out, models, table)
    with (models[0] / "model.safetensors").open("r+b") as weights:
        weights.seek(-4, os.SEEK_END)
        weights.write(b"\0\0\0\1")
    with pytest.raises(MpcError, match="other models"):
        open_study(out, models)
    assert Study(out).id == study.id


def test_each_thread_gives_one_item(runs, data, tmp_path):
    cases = load_cases(data).items
    study = open_study(tmp_path, [runs("bart"), runs("gpt2")], data)
    assert len(study.items) == len({case.thread_id for case in cases}) < len(cases)


def test_invalid_study_writes_nothing(runs, data, tmp_path):
    for models, error in (([runs("bart")], "two models"), ([runs("bart")] * 2, "the same model")):
        with pytest.raises(MpcError, match=error):
            open_study(tmp_path / "study", models, data)
    with pytest.raises(MpcError, match="holds no study"):
        open_study(tmp_path / "study")
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("wins", "losses", "expected"),
    [
        (4, 0, "Too few items have a winner"),
        (14, 10, "Neither system is clearly preferred: runs/alder won 58%"),
        (4, 20, "Raters prefer runs/birch to runs/alder: it won 83% of the items that have a "),
    ],
)
def test_conclusion_follows_from_the_sign_test(tmp_path, wins, losses, expected):
    study = create_study(tmp_path, items=24)
    for rater in ("ana", "raj"):
        for item in range(wins + losses):
            save_rating(study, rater, item, better=int(item >= wins))
    preference, *rest = summarize_ratings(tmp_path)["conclusion"]
    assert preference.startswith(expected)
    if wins + losses == 24:
        assert rest == [
            "runs/alder scores higher on coherence, 2.00 against 0.00 out of 2.",
            "The scores for meaningfulness show no clear difference.",
            "Raters agree well on which reply is better (alpha 1.00).",
        ]
    else:
        assert rest[-1] == "The result can still change: 20 of the 24 items have no rating."


def test_unseen_rating_is_not_replaced(tmp_path):
    study = create_study(tmp_path)
    first, second = (Rating(better=i, coherence=(2, 0), meaningfulness=(1, 0)) for i in (0, 1))
    for _ in range(2):  # a retry after a lost response is no conflict
        study.save("ana", 0, first, replaces=None)
    with pytest.raises(RatingConflictError):
        study.save("Ana", 0, second, replaces=None)
    study.save("ana", 0, second, replaces=first)
    assert study.read_ratings("ana") == {0: second}


def test_format_1_study_resumes_with_its_order_and_figures(tmp_path):
    """Version 0.1.0 saved the study, and the values in expected.json."""
    directory = shutil.copytree(Path(__file__).with_name("format-1"), tmp_path / "study")
    expected = json.loads((directory / "expected.json").read_text())
    shutil.unpack_archive(Path(__file__).parents[1] / "formats/version-1.tar.xz", tmp_path)
    study = open_study(
        directory, [tmp_path / "gpt2", tmp_path / "bart"], tmp_path / "data", limit=4
    )
    summary = summarize_ratings(directory)
    assert {key: summary[key] for key in expected["summary"]} == expected["summary"]
    assert [list(study.get_replies("ana", i)) for i in range(4)] == expected["replies"]
    assert study.find_next_item("Ana") == 3
    study.save("ana", 3, Rating(better=0, coherence=(2, 0), meaningfulness=(1, 1)))
    assert summarize_ratings(directory)["raters"] == {"ana": 4, "raj": 2}


def test_study_compares_a_callable_with_a_file_for_a_smaller_sample(data, tmp_path):
    cases = load_cases(data, "train", limit=5).items
    file = tmp_path / "replies.jsonl"
    file.write_text("\n".join(json.dumps({"id": c.id, "text": c.reply["text"]}) for c in cases))

    def echo(request):
        return request["history"][request["reply_to"]]["text"]

    study = open_study(tmp_path / "study", [echo, file], data, split="train")
    assert study.design.models == ("echo", str(file))
    assert len(study.items) == len({case.thread_id for case in cases})
    for item in study.items:
        assert item.replies[0] == item.messages[item.to]["text"]
        assert item.replies[1] in {case.reply["text"] for case in cases}
    assert open_study(tmp_path / "study", [file, echo], data).id == study.id


def test_study_compares_a_causal_model_with_its_prompted_base(runs, bases, data, tmp_path):
    systems = [runs("causal", lora=True), bases["causal"]]
    study = open_study(tmp_path, systems, data, limit=2, method="greedy", max_tokens=4)
    assert len(study.items) == 2 and all(item.replies[0] for item in study.items)


def test_output_may_not_contain_an_input(runs, data, tmp_path):
    model = shutil.copytree(runs("bart"), tmp_path / "model")
    with pytest.raises(MpcError, match="contains the input"):
        open_study(tmp_path, [model, runs("gpt2")], data)


def test_wrong_paths_and_summaries_do_not_import_torch(tmp_path):
    save_rating(create_study(tmp_path / "study"), "ana", 0, better=0)
    script = """
import sys
from hf_mpc.cli.main import main
for command, status in {
    "rate ./absent . --data . --out new --port 0": 1,
    "rate . study --data ./absent --out new --port 0": 1,
    "reproduce irc-meta --source ./absent --out new": 1,
    "rate --out study --summary": 0,
}.items():
    assert main(command.split()) == status and "torch" not in sys.modules, command
"""
    command = [sys.executable, "-c", script]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (process.returncode, process.stderr.count("absent")) == (0, 3), process.stderr
