"""Build CamRest676. --source is CamRest676.json."""

from hf_mpc.corpora.registry import CAMREST676 as CORPUS
from hf_mpc.corpora.script import main

if __name__ == "__main__":
    raise SystemExit(main(CORPUS, __doc__))
