"""Link F1 and conversation F1 as Kummerfeld et al. (2019) define them."""

from collections import Counter
from collections.abc import Callable, Iterable

from benchmarks.reply_links.channels import Channel, find_conversations
from hf_mpc.data.rows import Row

type Linker = Callable[[list[Row]], Iterable[Row]]


def score_linker(linker: Linker, channels: Iterable[Channel]) -> dict[str, float]:
    """Return the "link" and "conversation" F1 of `linker` in percent, pooled over `channels`.

    A message without a parent counts as a link to itself. A conversation counts if it has two or
    more annotated messages, and is correct only if it has exactly the true messages.
    """
    matches: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    for rows, true_links in channels:
        annotated_ids = {message_id for message_id, _ in true_links}
        links = {(row.id, row.parent or row.id) for row in linker(rows) if row.id in annotated_ids}
        conversations, true_conversations = (
            {ids for ids in find_conversations(graph) if len(ids) > 1}
            for graph in (links, true_links)
        )
        for name, predicted, expected in (
            ("link", links, true_links),
            ("conversation", conversations, true_conversations),
        ):
            matches[name] += len(predicted & expected)
            totals[name] += len(predicted) + len(expected)
    return {name: 200 * matches[name] / max(total, 1) for name, total in totals.items()}
