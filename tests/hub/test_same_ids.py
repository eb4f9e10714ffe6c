"""A raw thread gets the token ids from the Hub's own code that it had in training."""

import json
import os
import subprocess
import sys
from pathlib import Path

from hf_mpc.data.corpus import load_corpus
from hf_mpc.data.pipeline import prepare
from hf_mpc.hub.push import push
from hf_mpc.prompts.token_format import TokenFormat
from hf_mpc.training import run
from hf_mpc.training.encoding import iterate_training_groups
from tests.annotators.chat import make_help_threads
from tests.data.helpers import write_file

NAMES = {"user1": "Zorblat", "user2": "quill_9", "user3": "Ana Lima"}
# Answers each message's predecessors, and prints the prompts that `reply` wrote.
ISOLATED_CLIENT = """
import json, sys
from guard import Guard
Guard().active = True
sys.modules["hf_mpc"] = None
from transformers import AutoModel, AutoTokenizer
model = AutoModel.from_pretrained("ana/meta", trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained("ana/meta", trust_remote_code=True)
thread, prompts, prompt_format = json.load(sys.stdin), [], type(model.layout(tokenizer))
build_prompt = prompt_format.prompt
def record_prompts(*args):
    prompts.append(build_prompt(*args))
    return prompts[-1]
prompt_format.prompt = record_prompts
for index, message in list(enumerate(thread))[1:]:
    turn = {"speaker": message["speaker"], "to": message["reply_to"]}
    model.reply(tokenizer, thread[:index], **turn, method="greedy")
print(json.dumps([prompts, sorted(model.annotators.parts)]))
"""


def restore_real_names(thread):
    return [
        m | {"speaker": NAMES[m["speaker"]], "text": m["text"].replace("user1", NAMES["user1"])}
        for m in thread
    ]


def test_training_and_reply_feed_the_same_ids(hub, bases, tmp_path, monkeypatch):
    threads = list(map(restore_real_names, make_help_threads(120)))
    rows = [
        {"thread_id": number, "id": index, **message}
        for number, thread in enumerate(threads)
        for index, message in enumerate(thread)
    ]
    prepare(write_file(tmp_path / "chat.jsonl", rows), tmp_path / "data")
    first = load_corpus(tmp_path / "data").splits["train"][0]
    trained = {}

    def record_prompts(prompt_format, messages, **options):
        runs = list(iterate_training_groups(prompt_format, messages, **options))
        if messages == first["messages"]:
            trained["prompts"] = [example.prompt for examples in runs for example in examples]
            trained["by rules"] = TokenFormat(prompt_format.spec, prompt_format.tokenizer)
        return runs

    monkeypatch.setattr(run, "iterate_training_groups", record_prompts)
    settings = {"meta": ["questions", "topics", "entities"], "max_target_length": 8, "max_steps": 1}
    settings |= {"precision": "fp32", "validation_replies": 4, "test_replies": 4}
    run.train(tmp_path / "data", tmp_path / "run", model="gpt2", base=bases["gpt2"], **settings)
    push(tmp_path / "run", "ana/meta")

    inherited = {k: v for k, v in os.environ.items() if not k.startswith("HF_")}
    result = subprocess.run(
        [sys.executable, "-c", ISOLATED_CLIENT],
        cwd=Path(__file__).parent,
        env=inherited | hub.environment(tmp_path / "home"),
        input=json.dumps(threads[int(first["thread_id"])]),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    prompts, parts = json.loads(result.stdout.splitlines()[-1])
    assert {"questions", "topics", "entities"} <= set(parts)
    assert prompts == trained["prompts"]
    assert prompts != [e.prompt for e in trained["by rules"].examples(first["messages"])]
