"""Build Movie Reddit. --source is a directory of Reddit dumps, and --parser labels its acts."""

from hf_mpc.corpora.registry import MOVIE_REDDIT as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
