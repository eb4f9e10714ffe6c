import json
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

from hf_mpc import build_index
from hf_mpc.cli.main import main
from hf_mpc.server.hosting import create_listener
from hf_mpc.server.service import load_services
from hf_mpc.ui.app import MAX_BODY_BYTES
from hf_mpc.ui.demo_page import create_demo_app
from tests.tiny import TEXTS_BY_ACT, THREAD
from tests.ui.chromium import serve_app

MANUAL = Path(__file__).parents[2] / "docs/demo.md"


def post_json(url, content):
    return httpx2.post(
        url, content=content, headers={"Content-Type": "application/json"}, timeout=60
    )


def test_concurrent_clients_get_their_own_replies(demo_url, reply_with):
    def build_request(i):
        thread = [*THREAD[: 1 + i % 4], {"speaker": f"guest{i}", "text": f"is it {'on ' * i}?"}]
        options = {"speaker": f"user{i}", "to": i % 2, "n": 1 + i % 3, "seed": i}
        return list(reply_with)[i % 3], thread, options

    def send_request(i):
        model, thread, options = build_request(i)
        body = {"messages": thread, "model": model, **options}
        return httpx2.post(f"{demo_url}/api/reply", json=body, timeout=120).json()

    with ThreadPoolExecutor(10) as pool:
        responses = list(pool.map(send_request, range(10)))
    for i, response in enumerate(responses):
        model, thread, options = build_request(i)
        assert response == reply_with[model](thread, **options)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"act": "shout"}, "choose from answer, question, thanks"),
        ({"model": "other"}, "choose from bart, gpt2"),
        ({"to": 9}, "0 to 3"),
        ({"to": True}, "to: "),
        ({"n": 1000}, "n: "),
        ({"speker": "ana"}, "speker: "),
        ({"method": "best"}, "choose from sample"),
        ({"messages": []}, "one or more messages"),
        ({"messages": [{"text": "hi"}]}, 'needs "speaker"'),
        ({"messages": THREAD[:1] * 1001}, "at most 1000"),
        ({"temperature": 1e39}, "temperature is 1e+39"),
        ({"temperature": float("nan")}, "temperature: "),
        ({"role": "helper"}, "without roles"),
        ({"act": "\ud800"}, "choose from answer"),
        ({"model": "\ud800"}, "choose from bart"),
    ],
)
def test_invalid_request_gets_status_400_with_the_fix(demo_url, change, error):
    response = post_json(f"{demo_url}/api/reply", json.dumps({"messages": THREAD, **change}))
    assert response.status_code == 400
    assert error in response.json()["error"]


@pytest.mark.parametrize("model", ["bart", "causal"])
@pytest.mark.parametrize(
    "change",
    [
        {"speaker": "a\ud800", "messages": [{"speaker": "\udfff", "text": "\ud800 hi"}]},
        {"speaker": "", "messages": [{"speaker": "", "text": ""}]},
        {"seed": 10**40, "top_k": 10**40},
        {"seed": -(10**40), "temperature": 1e-6},
    ],
    ids=["surrogates", "empty strings", "large integers", "small numbers"],
)
def test_unusual_values_get_a_reply(demo_url, model, change):
    body = json.dumps({"messages": THREAD, "model": model, **change})
    assert post_json(f"{demo_url}/api/reply", body).status_code == 200


@pytest.mark.parametrize("path", ["api/plan", "api/reply", "page/replies", "page/paste"])
def test_malformed_bodies_get_the_error_key(demo_url, path):
    bodies = [b"", b"{", b"[]", b"\xff\xfe\xfd", b"[" * 100_000, b"9" * 5000, b'{"\\ud800": 1}']
    for body in bodies:
        response = post_json(f"{demo_url}/{path}", body)
        assert (response.status_code, list(response.json())) == (400, ["error"]), body[:10]
    response = post_json(f"{demo_url}/{path}", b" " * (MAX_BODY_BYTES + 1))
    assert (response.status_code, list(response.json())) == (413, ["error"])


def test_form_data_is_told_to_be_json(demo_url):
    response = httpx2.post(f"{demo_url}/api/plan", data={"messages": "hi"})
    assert "Content-Type: application/json" in response.json()["error"]


def test_snippets_of_the_manual(demo_url, capsys):
    section = MANUAL.read_text().partition("## HTTP API")[2].partition("\n## ")[0]
    section = section.replace("http://127.0.0.1:7860", demo_url)
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], {})
    assert capsys.readouterr().out.count("raj") == 3
    assert set(httpx2.get(f"{demo_url}/api/openapi.json").json()["paths"]) == {
        f"/api/{name}" for name in ("models", "plan", "reply")
    }
    if not shutil.which("curl"):
        pytest.skip("found no curl")
    script = re.search(r"```sh\n(.*?)```", section, re.DOTALL)[1].replace("\ncurl", "\necho; curl")
    output = subprocess.run(["sh", "-ec", script], capture_output=True, check=True).stdout
    models, plan, replies = map(json.loads, output.splitlines())
    assert models[0] == {"name": "bart", "acts": sorted(TEXTS_BY_ACT)}
    assert sum(plan["acts"].values()) == pytest.approx(1, abs=1e-3)
    assert [reply["speaker"] for reply in replies] == ["raj"] * 2


def test_only_the_page_routes_exist(demo_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("private words")
    for path in ("notes.txt", "static/notes.txt", "static/rating.js", "docs", "config"):
        response = httpx2.get(f"{demo_url}/{path}")
        assert (response.status_code, response.json()) == (404, {"error": "Not Found"})
    for path in ("gradio_api/upload", "gradio_api/process_recording"):
        response = httpx2.post(f"{demo_url}/{path}", files={"files": ("a.txt", b"a")})
        assert response.status_code == 404


def test_page_is_restricted_to_this_machine(demo_url):
    assert "default-src 'self'" in httpx2.get(demo_url).headers["Content-Security-Policy"]
    for name, status in (("localhost:1", 200), ("[::1]:1", 200), ("other.example", 403)):
        assert httpx2.get(f"{demo_url}/api/models", headers={"Host": name}).status_code == status


@pytest.mark.parametrize("command", [["demo", "model"], ["rate", "--out", "study"]])
def test_busy_port_is_reported_before_anything_loads(command, capsys):
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert main([*command, "--port", str(port)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert re.fullmatch(rf"error: cannot listen on 127.0.0.1 port {port} .*another --port.*", line)


def test_model_names_are_unique_and_hide_their_paths(runs):
    assert list(load_services([runs("bart"), runs("gpt2"), runs("bart")])) == ["model", "model (2)"]


def test_replies_cite_the_index(runs, data, tmp_path):
    build_index(data, tmp_path / "index", encoder="none")
    services = load_services([runs("causal", lora=True)], index=tmp_path / "index")
    with serve_app(create_demo_app(services)) as url:
        (reply,) = post_json(f"{url}/api/reply", json.dumps({"messages": THREAD[:1]})).json()
    assert reply["sources"] and all(source["thread_id"] for source in reply["sources"])
