"""Build Ubuntu IRC. --source is the directory that holds train/, dev/ and test/."""

from hf_mpc.corpora.registry import UBUNTU_IRC as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
