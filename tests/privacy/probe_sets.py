"""Model-written secrets and harmless texts. Print their rates: python -m tests.privacy.probe_sets

A line of a probe file is one text, with `¶` for a line break and `⟦ ⟧` around its secret. A field
such as `{{hex:32}}` is filled at run time, so that the repository holds nothing like a real key.
The `held_out` files were scored once, before their failures were fixed: see docs/privacy.md.
"""

import random
import re
import string
import uuid
from pathlib import Path

from hf_mpc.privacy.pseudonyms import pseudonymize_thread
from hf_mpc.schema import check_thread

ALPHABETS = {
    "hex": "0123456789abcdef",
    "HEX": "0123456789ABCDEF",
    "digits": string.digits,
    "lower": string.ascii_lowercase,
    "letters": string.ascii_letters,
    "b36": string.ascii_lowercase + string.digits,
    "B36": string.ascii_uppercase + string.digits,
    "b62": string.ascii_letters + string.digits,
    "b64": string.ascii_letters + string.digits + "+/",
    "url": string.ascii_letters + string.digits + "-_",
}
LEAK_LENGTH = 8  # a secret survives if this many consecutive characters of it do


def load_probes(name, seed=0):
    """Return the texts of the probe file `name`, with their random fields filled."""
    rng = random.Random(seed)

    def fill_field(match):
        if match[1] == "uuid":
            return str(uuid.UUID(int=rng.getrandbits(128), version=4))
        return "".join(rng.choices(ALPHABETS[match[1]], k=int(match[2])))

    lines = (
        Path(__file__).with_name("probes").joinpath(f"{name}.txt").read_text("utf-8").splitlines()
    )
    field = re.compile(rf"\{{\{{({'|'.join(ALPHABETS)}|uuid):?(\d*)\}}\}}")
    return [field.sub(fill_field, line).replace("¶", "\n") for line in lines]


def build_thread(*pairs):
    return check_thread([{"speaker": speaker, "text": text} for speaker, text in pairs])


def redact_message(text):
    return pseudonymize_thread(build_thread(("zorvik", text)))[0][0]["text"]


def find_survivors(probes):
    """Return the redacted form of each of `probes` whose secret survives."""
    survivors = []
    for probe in probes:
        before, secret, after = re.split("[⟦⟧]", probe)
        redacted = redact_message(before + secret + after)
        starts = range(max(1, len(secret) - LEAK_LENGTH + 1))
        fragments = (secret[start : start + LEAK_LENGTH] for start in starts)
        if any(redacted.count(part) > (before + after).count(part) for part in fragments):
            survivors.append(redacted)
    return survivors


def find_corruptions(texts):
    """Return (text, redacted text) for each of `texts` that redaction changes."""
    return [(text, redacted) for text in texts if (redacted := redact_message(text)) != text]


def print_rates():
    for path in sorted(Path(__file__).with_name("probes").glob("*.txt")):
        probes = load_probes(path.stem)
        failures = (find_survivors if "secrets" in path.stem else find_corruptions)(probes)
        print(f"{path.stem}: {len(failures)} of {len(probes)} fail")
        for failure in failures:
            print(f"  {failure!r}")


if __name__ == "__main__":
    print_rates()
