"""Build the Coarse Discourse Sequence Corpus. --source is ConvoKit's zip or its directory."""

from hf_mpc.corpora.registry import CDSC as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
