"""From least-squares scores to probabilities: a softmax of ``sharpness asinh(share / knee)``.

A class's share is its score on a scale from 0 to 1. Where classes overlap, shares already estimate
probabilities, and the link is their logarithm. Where they do not, it is sharper. It rises with the
score, so the most probable class is the predicted one.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from treecore.ntk._classes import class_shares, softened_shares
from treecore.ntk.infinite._search import count_effective

# The centre of the prior of the logs of the sharpness and the knee, whose deviations are 1.
_CENTRE = np.log([1.0, 0.1])


def logits_of(scores: np.ndarray, link: np.ndarray) -> np.ndarray:
    """``link`` has a sharpness and a knee on its last axis, for all scores or for each output."""
    sharpness, knee = link[..., :1], link[..., 1:]
    return sharpness * np.arcsinh(class_shares(scores) / knee)


def fit_link(scores: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The likeliest sharpness and knee, for held-out scores of shape (rows, 1, scores)."""
    counts = softened_shares(targets, weights) * count_effective(weights)
    shares, totals = class_shares(scores), counts.sum(axis=-1, keepdims=True)

    def loss(logs: np.ndarray) -> tuple[float, np.ndarray]:
        sharpness, knee = link = np.exp(logs)
        logits = logits_of(scores, link)
        log_probabilities = log_softmax(logits, axis=-1)
        by_logit = np.exp(log_probabilities) * totals - counts
        by_knee = -sharpness * (by_logit * shares / np.hypot(shares, knee)).sum()
        prior = ((logs - _CENTRE) ** 2).sum() / 2
        slope = np.array([(by_logit * logits).sum(), by_knee]) + logs - _CENTRE
        return prior - (counts * log_probabilities).sum(), slope

    return np.exp(minimize(loss, _CENTRE, jac=True, method="L-BFGS-B", bounds=[(-8, 8)] * 2).x)
