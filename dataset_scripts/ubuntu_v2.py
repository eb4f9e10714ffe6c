"""Build Ubuntu 2.0. --source is the directory of train.csv, valid.csv and test.csv."""

from hf_mpc.corpora.registry import UBUNTU_V2 as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
