"""Features of the reply graph that the first stage predicts, as inputs of the second stage.

They let a link depend on the links around it: for example, a question that already has an answer
is less likely to get another. Shapes follow `features.py`.
"""

import numpy as np

from hf_mpc.data.reply_links.features import MessageWindow

SHORTLIST_COUNT = 7
_EPSILON = 1e-4


def build_shortlist(
    window: MessageWindow, probabilities: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the second stage's candidates (M, C') and their pair features (M, C', features).

    `probabilities` (M, C) is the first stage's distribution over `window.candidates`. The
    shortlist holds the query itself and then its most probable parents.
    """
    order = np.argsort(-probabilities[:, 1:], axis=1, kind="stable")[:, : SHORTLIST_COUNT - 1]
    columns = np.pad(order + 1, ((0, 0), (1, 0)))
    candidates = window.candidates[window.indices, columns]
    shortlist_probabilities = probabilities[window.indices, columns]
    features = [
        shortlist_probabilities,
        np.log(shortlist_probabilities + _EPSILON) / 4,
        *_compute_graph_features(window, probabilities, candidates),
    ]
    graph_features = np.stack(np.broadcast_arrays(*features), axis=2, dtype=np.float32)
    pair_features = window.pair_features[window.indices, columns]
    return candidates, np.concatenate([pair_features, graph_features], axis=2)


def _compute_graph_features(
    window: MessageWindow, probabilities: np.ndarray, candidate: np.ndarray
) -> list[np.ndarray]:
    query = window.indices
    links = np.zeros(window.same_speaker.shape, np.float32)  # P(message i replies to message j)
    links[query, window.candidates[:, 1:]] = probabilities[:, 1:]
    links[:, 0] = 0
    same_speaker = window.same_speaker.astype(np.float32)
    is_earlier = window.is_earlier.astype(np.float32)
    own_history = same_speaker * is_earlier
    own_future = own_history.T
    replies_to_author = links @ same_speaker  # P(message i replies to the author of message j)
    same_thread = _compute_thread_similarity(window.candidates, probabilities)
    reply_totals = links.cumsum(axis=0)
    replies = np.ascontiguousarray(links.T)  # P(message j replies to message i)
    replies_from_future = own_future @ links
    author_replies = own_history @ replies_to_author
    thread_totals = same_thread.cumsum(axis=0)
    features = [
        probabilities[candidate, 0],
        probabilities[window.previous_own, 0],
        # Other replies to the candidate: before the query, after it, and by the query's author.
        np.log1p(reply_totals[query - 1, candidate]),
        np.log1p(np.maximum(reply_totals[-1, candidate] - reply_totals[query, candidate], 0)),
        _multiply_rows(own_history, replies, candidate),
        replies_from_future[query, candidate],
        (links * same_speaker).sum(axis=0)[candidate],
        # Replies to the query: all, and those by the candidate's author.
        np.log1p(reply_totals[-1, query]),
        replies_from_future[candidate, query],
        # What the candidate replies to.
        replies_to_author[candidate, query],
        replies_to_author[candidate, candidate],
        links[candidate, window.previous_own],
        _multiply_rows(window.similarity, links, candidate) * 3,
        _multiply_rows(replies, window.similarity, candidate) * 3,
        np.log1p(author_replies[query, candidate]),
        np.log1p(author_replies[candidate, query]),
        # The candidate's conversation.
        same_thread[query, candidate],
        np.log1p(thread_totals[candidate, candidate]) / 2,
        np.log1p(
            np.maximum(thread_totals[query - 1, candidate] - thread_totals[candidate, candidate], 0)
        ),
    ]
    for weights in (own_history, window.similarity * is_earlier, window.mentions * is_earlier):
        features.append(np.log1p(_multiply_rows(weights, same_thread, candidate)))
    for neighbor in (window.previous_own, window.next_own):
        features += [
            same_thread[neighbor, candidate],
            replies_to_author[neighbor, candidate],
            links[neighbor, query],
        ]
    return features


def _compute_thread_similarity(candidates: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return (M, M) cosine similarities of the messages' distributions over thread roots."""
    roots = np.zeros((len(candidates), len(candidates)), np.float32)
    for index in range(1, len(candidates)):
        roots[index] = probabilities[index] @ roots[candidates[index]]
        roots[index, index] = probabilities[index, 0]
    roots[roots < _EPSILON] = 0  # products of tiny values are subnormal, which is slow
    roots /= np.linalg.norm(roots, axis=1, keepdims=True) + _EPSILON
    return roots @ roots.T


def _multiply_rows(left: np.ndarray, right: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return `(left @ right.T)[query, candidate]` without computing the other elements."""
    return np.vecdot(left[:, None], right[candidates])
