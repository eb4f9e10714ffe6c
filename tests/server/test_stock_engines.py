"""A trained causal model in llama.cpp and Ollama. docs/engines.md says how to enable these."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import httpx2
import pytest

from hf_mpc.models.loading import load_model
from hf_mpc.prompts.engine_templates import build_chat_template, build_modelfile
from hf_mpc.server.engine import Engine
from hf_mpc.server.hosting import create_listener
from tests.server.helpers import join_deltas, serve_model, wait_until

CONVERTER = shutil.which("convert_hf_to_gguf.py")
MODEL_DIRECTORY = os.environ.get("HF_MPC_TEST_MODEL")
pytestmark = pytest.mark.skipif(
    not (CONVERTER and MODEL_DIRECTORY), reason="needs convert_hf_to_gguf.py and HF_MPC_TEST_MODEL"
)
TOKEN_COUNT = 24
CHATS = [
    [{"role": "user", "content": "How do I mount a USB disk?"}],
    [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "No wifi on 22.04, café 日本:\n\n```\nls  -l\n```"},
        {"role": "assistant", "content": "Did you reboot?"},
        {"role": "user", "content": "That worked, thanks!"},
    ],
    [{"role": "assistant", "content": "Hello"}, {"role": "user", "content": "Are you there?"}],
]
GROUP_CHAT = [{"role": "user", "name": name, "content": "hi"} for name in ("ana", "Raj K", "ana")]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """The model with the current templates, also as a float32 GGUF, and its greedy replies."""
    directory = tmp_path_factory.mktemp("exported")
    model, tokenizer = load_model(MODEL_DIRECTORY, device="cpu")
    for path in Path(MODEL_DIRECTORY).resolve().iterdir():
        if path.suffix in (".json", ".safetensors", ".model"):
            (directory / path.name).symlink_to(path)
    tokenizer.chat_template = build_chat_template(model.spec, model.config.pseudonyms)
    (directory / "chat_template.jinja").write_text(tokenizer.chat_template)
    modelfile = build_modelfile(model.spec, tokenizer, model.config.pseudonyms)
    (directory / "Modelfile").write_text(modelfile)
    output_options = ["--outfile", directory / "model.gguf", "--outtype", "f32"]
    subprocess.run([sys.executable, CONVERTER, directory, *output_options], check=True)
    cases = []
    for chat in [*CHATS, GROUP_CHAT]:
        inputs = tokenizer.apply_chat_template(
            chat, add_generation_prompt=True, return_tensors="pt"
        )
        prompt_ids = inputs["input_ids"][0].tolist()
        output = model.generate(**inputs, do_sample=False, max_new_tokens=TOKEN_COUNT)
        ids = output[0, len(prompt_ids) :].tolist()
        finish_reason = "stop" if ids[-1] == tokenizer.eos_token_id else "length"
        text = tokenizer.decode(ids, skip_special_tokens=True).strip()
        cases.append(
            SimpleNamespace(chat=chat, prompt_ids=prompt_ids, result=(text, finish_reason))
        )
    print([case.result for case in cases])
    return SimpleNamespace(directory=directory, model=model, tokenizer=tokenizer, cases=cases)


@contextmanager
def run_engine(command, health_path, environment=None):
    """Run `command` on a free loopback port, and yield a client and the process's environment."""
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    with create_listener("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
    address = {"OLLAMA_HOST": f"127.0.0.1:{port}", "LLAMA_ARG_PORT": str(port)}
    environment = os.environ | address | {"LLAMA_ARG_HOST": "127.0.0.1"} | (environment or {})

    def is_ready():
        assert process.poll() is None
        with suppress(httpx2.TransportError):
            return client.get(health_path).is_success

    with (
        subprocess.Popen(command, env=environment) as process,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=300) as client,
    ):
        try:
            wait_until(is_ready)
            yield client, environment
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def llama_server(exported):
    command = ["llama-server", "--model", exported.directory / "model.gguf", "--jinja"]
    command += ["--threads", "1", "--ctx-size", "1024", "--flash-attn", "off", "--no-warmup"]
    with run_engine([*command, "-ctk", "f32", "-ctv", "f32"], "/health") as (client, _):
        yield client


def post_json(client, path, **body):
    return client.post(path, json=body).raise_for_status().json()


def test_cases_cover_the_end_of_a_message(exported):
    assert any(finish_reason == "stop" for _, finish_reason in (c.result for c in exported.cases))


def test_llama_cpp_has_our_prompt_ids_and_greedy_text(exported, llama_server):
    for case in exported.cases:
        prompt = post_json(llama_server, "/apply-template", messages=case.chat)["prompt"]
        ids = post_json(llama_server, "/tokenize", content=prompt, add_special=True)["tokens"]
        assert ids == case.prompt_ids
        options = {"messages": case.chat, "temperature": 0, "max_tokens": TOKEN_COUNT}
        [choice] = post_json(llama_server, "/v1/chat/completions", **options)["choices"]
        assert (choice["message"]["content"].strip(), choice["finish_reason"]) == case.result


def test_engine_url_gives_the_in_process_completion(exported, llama_server):
    options = {"messages": CHATS[1], "temperature": 0, "max_tokens": TOKEN_COUNT}
    with serve_model(exported.model, exported.tokenizer) as server:
        expected = server.complete(**options)
    engine = Engine(str(llama_server.base_url))
    with serve_model(exported.model, exported.tokenizer, engine=engine) as server:
        actual = server.complete(**options)
        assert join_deltas(server.complete(**options, stream=True)) == (
            expected.choices[0].message.content
        )
    assert (actual.choices, actual.usage) == (expected.choices, expected.usage)


def test_ollama_has_our_prompt_ids_and_greedy_text(exported, tmp_path):
    home = {
        "HOME": str(tmp_path),
        "OLLAMA_MODELS": str(tmp_path / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    with run_engine(["ollama", "serve"], "/", home) as (client, environment):
        command = ["ollama", "create", "mpc", "--file", exported.directory / "Modelfile"]
        subprocess.run(command, env=environment, check=True, capture_output=True)
        options = {"temperature": 0, "num_predict": TOKEN_COUNT, "num_thread": 1}
        fields = {"model": "mpc", "stream": False, "options": options}
        for case in exported.cases[: len(CHATS)]:
            reply = post_json(client, "/api/chat", messages=case.chat, **fields)
            assert reply["prompt_eval_count"] == len(case.prompt_ids)
            assert (reply["message"]["content"].strip(), reply["done_reason"]) == case.result
        # Only this route returns ids: those of the prompt, followed by the reply's.
        case = exported.cases[0]
        ids = post_json(client, "/api/generate", prompt=case.chat[0]["content"], **fields)[
            "context"
        ]
        assert ids[: len(case.prompt_ids)] == case.prompt_ids
