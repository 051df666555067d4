"""Whether whole episodes bear out a policy that was put together from single steps.

An effect is what one action adds while the others go as in the log. A policy changes them all at
once, and may play episodes that the log hardly holds: a message helps, and one every week does not.
A small log cannot show that harm, so it is not enough that none is seen. As in high-confidence
policy improvement (Thomas et al., 2015), such a policy must show a gain on held-out episodes.
"""

from numpy import ndarray

from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.effects import Effects, beat_none
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.logs.methods.estimation import Judge, effective_episodes

_MANY = 100  # episodes that follow a policy, from which a harm would have shown in the effects
_FEW = 3  # likewise, below which whole episodes tell nothing
_PLAIN_ERRORS = 3.0  # by which effects must beat none, for a harm of their size to have shown too


def is_borne_out(
    baseline: Baseline, effects: Effects, chosen: ndarray, is_limited: bool, gamma: float
) -> bool:
    """Whether a policy may replace the log's own.

    It may if the log would have shown a harm: its effects are plain to see, or many or most of its
    episodes follow the policy throughout. Otherwise the gain must show from single steps and from
    pairs of steps: by their 95% intervals, or by a standard error if whole episodes agree.

    Args:
        baseline: Of the log.
        effects: The fitted effects.
        chosen: The policy's level at each step, as it was held out, [N].
        is_limited: Whether its repeats have been cut to those that the log bears out. Then any
            estimated gain will do.
        gamma: The discount.
    """
    log = baseline.log
    if log.horizon == 1 or beat_none(baseline, effects, _PLAIN_ERRORS):
        return True
    matching = effective_episodes(baseline, chosen)
    if matching >= min(_MANY, log.count / 2):
        return True
    if log.count < MIN_EPISODES:
        return False

    single, pairs, whole = Judge(baseline, gamma).gains(chosen)
    if is_limited:
        return min(single.value, pairs.value) > 0
    if min(single.low, pairs.low) > 0:
        return True
    is_likely = min(single.cautious, pairs.cautious) > 0
    return is_likely and (matching < _FEW or whole.cautious > 0)
