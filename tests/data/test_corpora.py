import pytest

from tests.data.helpers import prepare_splits, prepare_threads, sum_counts, write_file
from tests.shared_data import require_corpus


def test_ubuntu_distractor_replies_are_dropped(tmp_path):
    context = "Tj-: hi __eou__ there __eou__ __eot__ yes? __eou__ __eot__ "
    text = f"Context,Utterance,Label\n{context},right __eou__,1.0\n{context},wrong __eou__,0\n"
    threads, report = prepare_threads(write_file(tmp_path / "train.csv", text))
    start = [("user1", "user2: hi there", None), ("user2", "yes?", 0)]
    assert threads == {"train-1": [*start, ("user1", "right", 1)], "train-2": start}
    assert sum_counts(report.dropped, "wrong") == 1


@pytest.mark.parametrize(
    ("name", "message_count", "thread_counts"),
    [
        ("ubuntu-irc", 247_963, [5688, 233, 366]),
        ("molweni", 8816, [434, 66, 500]),
        ("camrest676", 5488, [406, 135, 135]),
        ("ubuntu-v2", 1404, [99, 99, 99]),
        ("reddit-tv", 13_029 + 6, [187, 75, 41]),
        ("reddit-2006", 12_761 + 572, [1137, 135, 152]),
    ],
)
def test_public_corpus_counts(name, message_count, thread_counts):
    splits, report = prepare_splits(require_corpus(name))
    assert report.read == message_count
    assert [len(split) for split in splits.values()] == thread_counts


def test_molweni_validation_shares_no_message_with_train():
    splits, _ = prepare_splits(require_corpus("molweni"))
    train, validation = (
        {message["text"] for thread in splits[name].values() for message in thread}
        for name in ("train", "validation")
    )
    assert len(validation) > 200
    assert train.isdisjoint(validation)


def test_nps_chat_is_linked_and_keeps_its_acts():
    splits, report = prepare_splits(require_corpus("nps-chat"))
    assert (report.read, sum_counts(report.dropped, "system")) == (10_567, 2632)
    assert "whQuestion" in {m["act"] for thread in splits["train"].values() for m in thread}
