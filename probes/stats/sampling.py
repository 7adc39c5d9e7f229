"""What k of a problem's n samples would give, exactly, over all the ways to draw them."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy import signal, stats


@lru_cache(maxsize=2**14)
def pass_at_k(n: int, right: int, k: int) -> float:
    """1 − C(n − right, k) / C(n, k): the chance that any of the k is right."""
    return float(stats.hypergeom.sf(0, n, right, k))


def vote_at_k(n: int, right: int, wrong: Sequence[int], k: int) -> float:
    """The chance that the commonest answer among the k is the right one, with a tie broken at random. `wrong` counts
    the samples of each wrong answer. The rest of the n gave none, and don't vote."""
    return _vote(n, right, tuple(sorted(wrong)), k)


@lru_cache(maxsize=2**14)
def _vote(n: int, right: int, wrong: tuple[int, ...], k: int) -> float:
    """Take each sample with the chance k / n, given that k are taken. The answers' counts are then independent
    binomials, so the chance of each total and number of ties is a convolution over the answers."""
    if not right:
        return 0.0
    most_wrong = max(wrong, default=0)
    chance = stats.hypergeom.sf(most_wrong, n, right, k)  # so many right votes can't be matched

    def taken(count: int) -> np.ndarray:
        return stats.binom.pmf(np.arange(min(count, k) + 1), count, k / n)

    of_count = {count: taken(count) for count in {n, right, *wrong}}
    for votes in range(1, min(most_wrong, right, k) + 1):
        rivals = [count for count in wrong if count >= votes]
        by_ties_and_total = taken(n - right - sum(rivals))[None]
        for count in rivals:
            rival = np.zeros((2, votes + 1))
            rival[0, :votes] = of_count[count][:votes]
            rival[1, votes] = of_count[count][votes]
            by_ties_and_total = signal.convolve2d(by_ties_and_total, rival)[: k // votes, : k - votes + 1]
        if by_ties_and_total.shape[1] > k - votes:
            by_ties = by_ties_and_total[:, k - votes]
            won = (by_ties / np.arange(1, len(by_ties) + 1)).sum()
            chance += of_count[right][votes] * won / of_count[n][k]
    return float(min(chance, 1.0))
