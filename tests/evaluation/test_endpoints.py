"""Endpoints, callables and the model judge."""

import json
import re
import threading

import pytest

from hf_mpc.cli.main import main
from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import load_cases
from hf_mpc.evaluation.options import EndpointOptions
from hf_mpc.evaluation.run import evaluate
from hf_mpc.evaluation.systems.chat_client import ChatClient
from hf_mpc.evaluation.systems.loading import load_system
from hf_mpc.rating.setup import open_study
from hf_mpc.rating.study import Rating, Study
from tests.evaluation.helpers import FakeEndpoint, write_replies

CHATS = [[{"role": "user", "content": str(number)}] for number in range(8)]


def echo_content(body):
    return body["messages"][-1]["content"]


def prefer_zebra(body):
    first, second = re.findall(r"Candidate [AB]:\n> (.*)", echo_content(body))
    return {1: "A", 0: "Tie.", -1: "**B**"}[("zebra" in first) - ("zebra" in second)]


def test_transient_failures_are_retried(endpoint):
    failures = [(429, {"Retry-After": "0.01"}), (503, {})]
    endpoint.respond = lambda body: failures.pop() if failures else "<think>hm</think>fine"
    client = ChatClient(endpoint.url, EndpointOptions())
    assert client.complete_chats(CHATS[:1]) == ["fine"]
    assert [body["model"] for body in endpoint.bodies] == ["fake"] * 3


def test_rerun_resumes_after_a_failure(endpoint):
    endpoint.respond = lambda body: (500, {}) if echo_content(body) == "5" else echo_content(body)
    with pytest.raises(MpcError, match=r"attempt 6 .*HTTP 500.* resumes"):
        ChatClient(endpoint.url, EndpointOptions(concurrency=1)).complete_chats(CHATS)
    endpoint.respond, endpoint.bodies = echo_content, []
    client = ChatClient(endpoint.url, EndpointOptions())
    assert client.complete_chats(CHATS) == list("01234567")
    assert min(map(echo_content, endpoint.bodies)) == "5"
    assert "--no-cache" in client.list_notes()[0]
    endpoint.respond = lambda body: "new"
    assert (
        ChatClient(endpoint.url, EndpointOptions(cache=False)).complete_chats(CHATS) == ["new"] * 8
    )


def test_concurrency_is_used_and_limited(endpoint):
    barrier, in_flight, peaks = threading.Barrier(2, timeout=30), [], []

    def respond(body):
        in_flight.append(body)
        peaks.append(len(in_flight))
        barrier.wait()
        in_flight.remove(body)
        return "ok"

    endpoint.respond = respond
    ChatClient(endpoint.url, EndpointOptions(concurrency=2)).complete_chats(CHATS)
    assert max(peaks) == 2


def test_key_goes_only_to_its_endpoint_and_into_no_message(endpoint, corpus, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unrelated")
    monkeypatch.setenv("TEST_KEY", "s3cret")
    with FakeEndpoint() as other:
        with pytest.raises(MpcError, match="2 hosts"):
            evaluate([endpoint.url, other.url], corpus, api_key_env="TEST_KEY")
        options = EndpointOptions((f"127.0.0.1:{endpoint.server_port}=TEST_KEY",))
        ChatClient(other.url, options).complete_chats(CHATS[:1])
        assert other.authorizations == [None]
        endpoint.respond = lambda body: (307, {"Location": f"{other.url}/chat/completions"})
        with pytest.raises(MpcError, match=r"HTTP 307.*Bearer \[key\]"):
            ChatClient(endpoint.url, options).complete_chats(CHATS[:1])
        assert endpoint.authorizations == ["Bearer s3cret"] and len(other.bodies) == 1


@pytest.mark.parametrize(
    ("source", "answer", "message"),
    [
        ("{url}", "ok", "serves 2 models; name one"),
        ("m@{url}", (401, {}), "--api-key-env"),
        ("m@{url}", (429, {"Retry-After": "3600"}), "wait 3600 seconds"),
        ("m@{url}/wrong", "ok", "HTTP 404"),
        ("m@{url}", (200, {}), "OpenAI-compatible"),
        ("m@{url}", None, "only empty replies"),
        ("m@{url}?key=1", "ok", "no credentials"),
    ],
)
def test_endpoint_failures_name_their_fix(endpoint, corpus, source, answer, message):
    endpoint.models, endpoint.respond = ["a", "b"], lambda body: answer
    with pytest.raises(MpcError, match=message):
        load_system(source.format(url=endpoint.url)).generate_replies(load_cases(corpus, limit=1))


def test_endpoint_prompt_is_tuned_on_validation_data(endpoint, corpus):
    def respond(body):
        return "open the tray" if "You are" in body["messages"][0]["content"] else "no"

    endpoint.respond = respond
    system, cases = load_system(f"org/model@{endpoint.url}/"), load_cases(corpus, limit=1)
    assert system.generate_replies(cases, temperature=0.5, top_k=3) == [("open the tray", None)]
    assert system.metadata["prompt"]["style"] == "dialogue"
    *tuning_bodies, body = endpoint.bodies
    assert all("printer jams" in echo_content(tuning_body) for tuning_body in tuning_bodies)
    assert body.keys() == {"model", "messages", "temperature"} and body["model"] == "org/model"


def test_callable_gets_a_copy_of_the_history(corpus):
    def answer(case):
        return {
            "text": f"{case['speaker']} to {case['history'].pop().pop('text')}",
            "act": "Thanks",
        }

    cases = load_cases(corpus)
    assert load_system(answer).generate_replies(cases)[0] == ("user2 to my wifi0 sound", "thanks")
    assert cases.items[0].addressee["text"] == "my wifi0 sound"
    with pytest.raises(MpcError, match=r"case 't0#1': it returned None"):
        load_system(lambda case: None).generate_replies(cases)
    with pytest.raises(MpcError, match=r"case 't0#1': KeyError"):
        load_system(lambda case: case["reply"]).generate_replies(cases)


def test_judge_runs_both_orders_and_is_compared_with_raters(endpoint, corpus, tmp_path):
    good = write_replies(tmp_path / "good.jsonl", corpus)
    bad = write_replies(tmp_path / "bad.jsonl", corpus, "no idea")
    study_directory = tmp_path / "study"
    open_study(study_directory, [bad, good], corpus, limit=4)
    study = Study(study_directory)
    for item in range(4):
        prefers_good = item > 0
        better = [
            ("zebra" in text) == prefers_good for text in study.get_replies("ana", item)
        ].index(True)
        study.save("ana", item, Rating(better=better, coherence=(1, 1), meaningfulness=(1, 1)))

    def run_judge(*options):
        command = ["evaluate", bad, good, "--data", corpus, "--skip", "bertscore", "--no-cache"]
        command += ["--judge", endpoint.url, "--out", tmp_path / "out", "--overwrite", *options]
        assert main(list(map(str, command))) == 0
        return json.loads((tmp_path / "out/evaluation.json").read_text())

    endpoint.respond = prefer_zebra
    metadata = run_judge("--ratings", study_directory)
    (preference,) = metadata["judge"]["preferences"]
    assert (preference["win_rate"]["value"], preference["order_consistency"]) == (0, 1)
    assert metadata["judge"]["agreement"] == {"items": 4, "ratings": 4, "rate": 0.75, "kappa": 0}
    assert "prefers good.jsonl to bad.jsonl" in metadata["verdict"][0]
    assert "model-labelled" in (tmp_path / "out/report.html").read_text()

    endpoint.respond = lambda body: "A"  # a judge with nothing but position bias
    metadata = run_judge()
    (preference,) = metadata["judge"]["preferences"]
    assert (preference["win_rate"]["value"], preference["order_consistency"]) == (0.5, 0)
    assert "cannot separate" in metadata["verdict"][0]

    endpoint.respond = lambda body: "A hard question."
    with pytest.raises(MpcError, match="instead of A, B or tie"):
        evaluate([bad, good], corpus, judge=endpoint.url, cache=False, bertscore_model=None)
