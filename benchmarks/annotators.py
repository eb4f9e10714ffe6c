"""Measure the question, topic, entity and turn-taking annotators.

python benchmarks/annotators.py IRC_DIRECTORY NPS_CHAT_ZIP [--spacy-python PYTHON]
"""

import argparse
import json
import random
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from sklearn.metrics import f1_score

from hf_mpc.annotators.collection import Annotators
from hf_mpc.annotators.fitting import load_or_fit_annotators
from hf_mpc.annotators.questions.fitting import fit_questions, is_question_act
from hf_mpc.annotators.questions.nps_chat import read_nps_chat
from hf_mpc.annotators.sampling import Thread
from hf_mpc.data.corpus import load_corpus
from hf_mpc.utils.words import split_words

# Noun chunks need the tagger and the parser; the other components are disabled.
SPACY_SCRIPT = """
import json, sys, time, spacy
texts = json.load(sys.stdin)
nlp = spacy.load("en_core_web_sm", disable=["ner", "lemmatizer"])
start = time.process_time()
for doc in nlp.pipe(texts):
    list(doc.noun_chunks)
print(len(texts) / (time.process_time() - start))
"""


def evaluate_questions(nps_chat: Path) -> dict[str, object] | None:
    rooms = read_nps_chat(nps_chat)
    svm = fit_questions(rooms[:12])
    posts = [post for room in rooms[12:] for post in room]
    expected = [is_question_act(post["act"] or "") for post in posts]
    methods: dict[str, Callable[[str], bool]] = {
        "question mark": lambda text: "?" in text,
        "rules": Annotators().is_question,
        "SVM": Annotators({"questions": svm}).is_question,
    }
    for name, classify in methods.items():
        print(
            f"question F1, {name}: {f1_score(expected, [classify(p['text']) for p in posts]):.3f}"
        )
    return svm


def evaluate_turn_taking(fitted: Annotators, threads: list[Thread]) -> None:
    turns = [(thread[:i], thread[i]) for thread in threads for i in range(1, len(thread))]
    rules = Annotators()
    linked = [(history, turn) for history, turn in turns if turn["reply_to"] is not None]
    for name, model in (("previous message", rules), ("ranker", fitted)):
        hits = [
            model.predict_addressee(history, t["speaker"]) == t["reply_to"] for history, t in linked
        ]
        print(f"addressee, {name}: {sum(hits) / len(hits):.1%} of {len(hits)}")
    predictors: dict[str, Callable[[Thread], str | None]] = {
        "last speaker": lambda history: history[-1]["speaker"],
        "opener": lambda history: history[0]["speaker"],
        "the speaker before": lambda history: next(
            (m["speaker"] for m in history[::-1] if m["speaker"] != history[-1]["speaker"]), None
        ),
        "whom the last message answers": rules.predict_speaker,
        "ranker": fitted.predict_speaker,
    }
    expected = [
        t["speaker"] if any(m["speaker"] == t["speaker"] for m in history) else None
        for history, t in turns
    ]
    for name, predict in predictors.items():
        hits = [
            predict(history) == speaker
            for (history, _), speaker in zip(turns, expected, strict=True)
        ]
        print(f"next speaker, {name}: {sum(hits) / len(hits):.1%} of {len(hits)}")


def measure_speed(annotators: Annotators, texts: list[str]) -> float:
    """Return utterances per CPU second. `texts` are distinct, so no result is cached."""
    split_words.cache_clear()
    start = time.process_time()
    for text in texts:
        annotators.is_question(text)
        annotators.get_topic_words([text])
        annotators.extract_entities([text])
    return len(texts) / (time.process_time() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("irc", help="Ubuntu IRC, from `hf-mpc prepare`")
    parser.add_argument("nps_chat", type=Path)
    parser.add_argument("--spacy-python", help="a Python that has spaCy and en_core_web_sm")
    args = parser.parse_args()

    svm = evaluate_questions(args.nps_chat)
    corpus = load_corpus(args.irc)
    start = time.process_time()
    fitted = load_or_fit_annotators(corpus, questions=True, topics=True, entities=True)
    print(f"fitting: {time.process_time() - start:.1f} s")
    threads = list(corpus.splits["test"]["messages"])
    evaluate_turn_taking(fitted, threads)

    texts = list(dict.fromkeys(message["text"] for thread in threads for message in thread))
    for name, question_svm in (("rules", None), ("SVM", svm)):
        rate = measure_speed(Annotators({**fitted.parts, "questions": question_svm}), texts)
        print(f"all three, questions by {name}: {rate:,.0f} utterances/s on {len(texts)}")
    if args.spacy_python:
        command = [args.spacy_python, "-c", SPACY_SCRIPT]
        output = subprocess.check_output(command, input=json.dumps(texts), text=True)
        print(f"spaCy noun chunks: {float(output):,.0f} utterances/s")
    for text in random.Random(1).sample(texts, 20):
        print(f"{text} -> {', '.join(fitted.extract_entities([text]))}")


if __name__ == "__main__":
    main()
