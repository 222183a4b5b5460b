"""Logistic regression, which calibrates scores and serves as a teacher's last layer."""

import numpy as np
from scipy.optimize import minimize

from facepin.geometry import Array, Floats, sigmoid


def fit_logistic(features: Array, labels: Array, ridge: float = 0.05) -> Floats:
    """A weight for each feature, and then the intercept. `labels` may be probabilities."""
    rows = np.column_stack([features, np.ones(len(features))])

    def loss(weights: Array) -> tuple[float, Array]:
        logits = rows @ weights
        value = (np.logaddexp(0, logits) - labels * logits).sum() + ridge * weights @ weights
        return value, rows.T @ (sigmoid(logits) - labels) + 2 * ridge * weights

    fitted = minimize(loss, np.zeros(rows.shape[1]), jac=True, method="L-BFGS-B")
    return np.asarray(fitted.x, np.float32)
