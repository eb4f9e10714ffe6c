"""The manual's commands and snippets, run page by page on tiny random models."""

import json
import random
import re
import shlex
import shutil
import sys
from datetime import date, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from hf_mpc import prepare, push
from hf_mpc.cli.main import main
from hf_mpc.data.readers import READERS
from hf_mpc.rating.study import Rating, Study
from tests import tiny
from tests.data.helpers import write_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
DIRECTORY = re.compile(r'(--out |(?:prepare|train)\("[^"]*", ")?(?<![\w/-])((?:runs|data)/[\w.-]+)')
# The set-up, launchers and the HTTP API have tests of their own.
TESTED_ELSEWHERE = ("make", "pip", "source", "hf", "curl", "torchrun", "accelerate", "llama-server")
# These are compared with, or left out of, something else.
OTHERS = ("runs/planned", "data/target")
OTHER_ROWS = [{"thread_id": 1, "speaker": m["speaker"], "text": m["text"]} for m in tiny.THREAD[:2]]
BY_NAME = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def write_slack_export(directory, threads):
    write_file(
        directory / "users.json", [{"id": f"Unick{i}", "name": f"nick{i}"} for i in range(3)]
    )
    write_file(directory / "channels.json", [{"id": "C1", "name": "help"}])
    day = [
        {"type": "message", "user": f"U{message['speaker']}", "text": message["text"]}
        | {"ts": f"{1000 * t + i}.000100", "thread_ts": f"{1000 * t}.000100"}
        for t, thread in enumerate(threads, 1)
        for i, message in enumerate(thread)
    ]
    write_file(directory / "help/2024-01-01.json", day)
    return directory


def write_discourse_export(path, thread_count=40):
    """Write a Data Explorer result in which 25 people answer, more than `--helpers top:20`."""
    rows = ["topic_id,post_number,created_at,username,title,raw"]
    for topic in range(thread_count):
        asker, day = f"asker{topic}", date(2024, 1, 1) + timedelta(topic)
        posts = [(asker, "the viewer crashes on scan"), (f"nick{topic % 25}", "update to version")]
        for number, (name, text) in enumerate([*posts, (asker, "thanks for fixing")], 1):
            rows.append(f"{topic},{number},{day} 0{number}:00,{name},Crash,{text} {topic}")
    path.write_text("\n".join(rows))


@pytest.fixture
def home(tmp_path, monkeypatch, isolate_remote_code, fake_hub_models, hub, runs):
    """A user's directory. A directory named like a Hub model is read in its place."""
    monkeypatch.chdir(tmp_path)
    Path("reddit-tv").mkdir()
    for name, directory in fake_hub_models.items():
        shutil.copytree(directory, name)
    rng = random.Random(0)
    threads = [tiny.make_random_thread(rng, 3) for _ in range(40)]
    shutil.make_archive("export", "zip", write_slack_export(tmp_path / "slack", threads))
    write_discourse_export(tmp_path / "posts.csv")
    write_file(tmp_path / "thread.json", tiny.THREAD)
    tiny.write_table(tmp_path / "reddit-tv" / "table.jsonl")
    push(runs("bart"), "ana/support-bart")
    monkeypatch.setattr("hf_mpc.ui.demo_page.serve_page", lambda app, listener: listener.close())
    monkeypatch.setattr("hf_mpc.ui.rating_page.serve_page", lambda app, listener: listener.close())
    monkeypatch.setattr("hf_mpc.cli.serve.run", lambda _: None)  # tests/server runs it
    readers = dict(READERS)
    yield
    READERS.clear()
    READERS.update(readers)


def create_prerequisites(text, runs, data):
    """Make the models and data sets that `text` takes for granted."""
    outputs = set()
    for is_output, name in DIRECTORY.findall(text):
        if is_output:
            outputs.add(name)
        elif name not in outputs and not Path(name).exists():
            if name.startswith("runs"):
                shutil.copytree(runs("gpt2" if name in OTHERS else "bart"), name)
            elif name in OTHERS:
                prepare(write_file(Path("other.json"), OTHER_ROWS), name)
            else:
                shutil.copytree(data, name)


def run_command(words, monkeypatch):
    if words[0] == "python":
        assert (ROOT / words[1]).is_file()
    elif words[0] not in TESTED_ELSEWHERE:
        assert words[0] == "hf-mpc"
        if words[1] in ("reproduce", "quickstart"):  # only parsed here: they take minutes
            monkeypatch.setattr(f"hf_mpc.cli.{words[1]}.run", lambda _: None)
        if words[1] == "rate" and "--summary" in words:  # what a rater would have done by then
            Study("study").save("ana", 0, Rating(better=0, coherence=(2, 0), meaningfulness=(1, 1)))
        more = ["--port", "0"] if words[1] in ("demo", "rate") else []
        more += ["--max-steps", "2"] if "--max-steps" in words else []
        assert main([*words[1:], *more]) == 0, words
        if Path("cases.jsonl").exists():  # what another system would do with them
            cases = map(json.loads, Path("cases.jsonl").read_text().splitlines())
            answers = (json.dumps({"id": case["id"], "text": "Try a reboot"}) for case in cases)
            Path("replies.jsonl").write_text("\n".join(answers))


@BY_NAME
def test_the_commands_and_snippets_run(page, home, runs, data, monkeypatch):
    messages = [{**message, "act": None} for message in tiny.THREAD]
    names = {"messages": messages, "other_messages": messages[:2], "threads": [tiny.THREAD]}
    names |= {"repo": "ana/support-bart", "out": "further"}
    for kind, text in BLOCK.findall(page.read_text()):
        create_prerequisites(text, runs, data)
        if kind == "yaml" and text.startswith("# "):
            Path(text.split()[1]).write_text(text)
        elif kind == "python" and "127.0.0.1" not in text:
            exec(text, names)
        elif kind == "sh":
            for line in text.replace("\\\n", " ").splitlines():
                run_command(shlex.split(line, comments=True), monkeypatch)
    if page.name == "CONTRIBUTING.md":
        lines = '<line who="ana">Is it down?</line><line who="raj">Not for me</line>'
        Path("chat.xml").write_text(f'<chat id="1">{lines}</chat>')
        module = SimpleNamespace(READER=names["READER"])
        monkeypatch.setitem(sys.modules, "hf_mpc.data.readers.xml_chat", module)
        READERS.update(xml="xml_chat", table=READERS.pop("table"))
        assert main(["prepare", "chat.xml", "--out", "xml"]) == 0


@BY_NAME
def test_links_lead_somewhere_and_blocks_name_their_language(page):
    text = page.read_text()
    assert all(re.findall(r"^```(\w*)", text, re.MULTILINE)[::2])
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]
