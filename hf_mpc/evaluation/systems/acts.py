"""Match the acts that an external system states with the dataset's own."""

from unicodedata import normalize

from hf_mpc.errors import MpcError
from hf_mpc.evaluation.cases import Cases


class ActNames:
    """The acts of the dataset of `cases`."""

    def __init__(self, cases: Cases) -> None:
        self._names = {*cases.source.list_acts(), *cases.corpus.metadata.get("acts", ())}
        self._names_by_key = {_fold_case(name): name for name in sorted(self._names)}

    def resolve_act(self, act: str | None, location: str) -> str | None:
        """Return the dataset's spelling of `act`, or None if either has no act.

        Raises:
            MpcError: The dataset has acts, and `act` is not one. The message names `location`.
        """
        if not act or not self._names:
            return None
        if act in self._names:
            return act
        if _fold_case(act) not in self._names_by_key:
            raise MpcError(
                f"{location}: the data has no act {act[:80]!r}; leave it empty, or choose from "
                f"{', '.join(self._names_by_key.values())}"
            )
        return self._names_by_key[_fold_case(act)]


def _fold_case(act: str) -> str:
    return normalize("NFKC", act).casefold()
