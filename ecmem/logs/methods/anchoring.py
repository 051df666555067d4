"""What the log's own preferences say about the actions' effects.

A fit of the effects shrinks toward none. That is the wrong guess if the log chose well: a small log
then gives a policy that is better than chance, and worse than the log. So the fitted effects and
the logits of the log's policy are stacked (Wolpert, 1992): both, as they were held out, are weighed
by how well they predict what the actions did. The policy then leaves the log's likeliest action
only for an effect that outweighs the log's preference.
"""

from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ecmem.fitting.additive import Additive, average
from ecmem.fitting.rivals import Rival
from ecmem.logs.methods.baseline import Baseline
from ecmem.logs.methods.effects import STANDARD_ERRORS, Effects


class Scores(NamedTuple):
    """A `model` whose highest output a policy takes, and its `held_out` outputs [N, K]."""

    model: Additive
    held_out: ndarray

    @classmethod
    def of(cls, rival: Rival) -> "Scores":
        return cls(rival.model, rival.outputs)

    def less(self, amounts: ndarray) -> "Scores":
        """These scores, less so much [K] for each level."""
        model = self.model._replace(offset=self.model.offset - amounts)
        return Scores(model, self.held_out - amounts)


class Trust(NamedTuple):
    """The weights of the fitted `effects` and of the log's `logits`. An unproven one is 0.

    Both are of what the actions do beside their costs, which are known and so count in full.
    """

    effects: float
    logits: float

    @classmethod
    def of(cls, baseline: Baseline, effects: Effects, usual: Rival) -> "Trust":
        """By the R-learner's loss. `usual` is the model of the log's policy."""
        if not len(usual.model.used_columns()):  # a liking for one action is no skill
            return cls(effects=1.0, logits=0.0)
        outputs = np.stack([effects.best.outputs + baseline.costs, usual.outputs], axis=2)
        design = np.einsum("nk,nkj->nj", baseline.contrasts, outputs)
        weighted = baseline.weights[:, None] * design
        scale = np.linalg.norm(design, axis=0) + 1e-300
        inverse = np.linalg.pinv((weighted / scale).T @ (design / scale)) / scale / scale[:, None]
        influence = weighted @ inverse
        before_costs = effects.residuals + baseline.contrasts @ baseline.costs
        weights = before_costs @ influence
        left = before_costs - design @ weights
        errors = np.linalg.norm(influence * left[:, None], axis=0)

        is_shown = weights > STANDARD_ERRORS * errors
        if not is_shown[1]:
            return cls(effects=1.0, logits=0.0)
        return cls(*np.where(is_shown, weights, 0.0).tolist())

    def stacked(self, effects: Rival, usual: Rival, costs: ndarray) -> Scores:
        """The sum of those models by these weights, less the levels' `costs` [K]."""
        parts = [effects.model.scaled(2 * self.effects), usual.model.scaled(2 * self.logits)]
        outputs = self.effects * effects.outputs + self.logits * usual.outputs
        # The effects are less the costs already, so their weight has scaled those too.
        return Scores(average(parts), outputs).less((1 - self.effects) * costs)
