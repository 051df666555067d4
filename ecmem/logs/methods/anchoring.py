"""What the log's own preferences say about the actions' effects.

A fit of the effects shrinks toward none. That is the wrong guess if the log chose well: a small log
then gives a policy that is better than chance, and worse than the log. So the fitted effects and
the logits of the log's policy are stacked (Wolpert, 1992): both, as they were held out, are weighed
by how well they predict what the actions did. The policy then leaves the log's likeliest action
only for an effect that outweighs the log's preference.
"""

from typing import NamedTuple

import numpy as np

from ecmem.fitting.additive import Additive, average
from ecmem.fitting.rivals import Rival
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.effects import STANDARD_ERRORS, Effects


class Trust(NamedTuple):
    """The weights of the fitted `effects` and of the log's `logits`. An unproven one is 0."""

    effects: float
    logits: float

    @classmethod
    def of(cls, baseline: Baseline, effects: Effects, usual: Rival) -> "Trust":
        """By the R-learner's loss. `usual` is the model of the log's policy."""
        if not len(usual.model.used_columns()):  # a liking for one action is no skill
            return cls(effects=1.0, logits=0.0)
        outputs = np.stack([effects.best.outputs, usual.outputs], axis=2)
        design = np.einsum("nk,nkj->nj", baseline.contrasts, outputs)
        weighted = baseline.weights[:, None] * design
        scale = np.linalg.norm(design, axis=0) + 1e-300
        inverse = np.linalg.pinv((weighted / scale).T @ (design / scale)) / scale / scale[:, None]
        influence = weighted @ inverse
        weights = effects.residuals @ influence
        left = effects.residuals - design @ weights
        errors = np.linalg.norm(influence * left[:, None], axis=0)

        is_shown = weights > STANDARD_ERRORS * errors
        if not is_shown[1]:
            return cls(effects=1.0, logits=0.0)
        return cls(*np.where(is_shown, weights, 0.0).tolist())

    def stacked(self, effects: Additive, logits: Additive) -> Additive:
        """The sum of those models, by these weights."""
        return average([effects.scaled(2 * self.effects), logits.scaled(2 * self.logits)])
