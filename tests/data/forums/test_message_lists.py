import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_mpc.errors import MpcError
from tests.data.forums.helpers import get_values, prepare_records
from tests.data.helpers import write_file

TEXTS = ["How do I export?", "File, then Export."]
OPENAI = [{"role": "user", "content": TEXTS[0]}, {"role": "assistant", "content": TEXTS[1]}]
SHAREGPT = [{"from": "human", "value": TEXTS[0]}, {"from": "gpt", "value": TEXTS[1]}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.jsonl", [{"messages": OPENAI}]),
        ("t.jsonl", [{"id": "a", "conversations": SHAREGPT}]),
        ("t.json", [{"id": "a", "conversations": SHAREGPT}]),
        ("t.json", OPENAI),
        ("t.jsonl", [OPENAI]),
        ("t.parquet", [{"messages": OPENAI}]),
    ],
)
def test_each_layout_gives_one_thread(tmp_path, name, content):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(content), tmp_path / name)
    else:
        write_file(tmp_path / name, content)
    [thread], _ = prepare_records(tmp_path / name, "messages")
    assert get_values(thread, "text") == TEXTS
    assert get_values(thread, "role") == get_values(thread, "speaker") == ["user", "assistant"]
    assert get_values(thread, "reply_to") == [None, 0]


def test_system_and_tool_messages_are_dropped(tmp_path):
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {}}]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "name": "oda", "content": parts},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]},
        {"role": "tool", "name": "lookup", "content": "cat"},
        {"role": "assistant", "content": "A cat."},
    ]
    path = write_file(tmp_path / "t.jsonl", [{"messages": messages}])
    [thread], report = prepare_records(path, "messages")
    assert get_values(thread, "speaker") == ["oda", "assistant"]
    assert get_values(thread, "text") == ["What is this?", "A cat."]
    assert (get_values(thread, "reply_to"), report.dropped.total()) == ([None, 0], 3)


def test_role_labels_are_not_redacted_as_names(tmp_path):
    texts = ["Assistant, add a user to the user table.", "User accounts need an assistant."]
    messages = [{**message, "content": text} for message, text in zip(OPENAI, texts, strict=True)]
    path = write_file(tmp_path / "t.jsonl", [{"messages": messages}])
    [thread], _ = prepare_records(path, "messages", anonymize=True)
    assert get_values(thread, "text") == texts


def test_repeated_ids_are_separate_threads(tmp_path):
    other = [{**message, "value": message["value"] + " Again."} for message in SHAREGPT]
    records = [{"id": "a", "conversations": messages} for messages in (SHAREGPT, other)]
    threads, _ = prepare_records(write_file(tmp_path / "t.jsonl", records), "messages")
    assert [len(thread["messages"]) for thread in threads] == [2, 2]


def test_table_with_role_and_content_columns_stays_a_table(tmp_path):
    rows = [{"thread_id": 1, "speaker": message["role"], **message} for message in OPENAI]
    [thread], _ = prepare_records(write_file(tmp_path / "t.jsonl", rows), "table")
    assert get_values(thread, "text") == TEXTS


def test_error_names_the_conversation(tmp_path):
    records = [{"messages": OPENAI}, {"messages": [{"content": "No role."}]}]
    with pytest.raises(MpcError, match=r"t\.jsonl, conversation 2: .*'role'"):
        prepare_records(write_file(tmp_path / "t.jsonl", records), "messages")
