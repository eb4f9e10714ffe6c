"""Build Molweni. --source is the directory of its discourse parsing files, DP/."""

from hf_mpc.corpora.registry import MOLWENI as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
