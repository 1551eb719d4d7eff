"""Weighted means and deviations that neither overflow nor underflow."""

import numpy as np


def weighted_moments(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean and standard deviation. A constant column gets its value and 0."""
    low, high = values.min(axis=0), values.max(axis=0)
    middle = np.where(low == high, low, low / 2 + high / 2)
    reach = np.maximum(high - middle, middle - low)
    units = values - middle
    units /= np.where(reach > 0, reach, 1)
    shares = weights / weights.sum()
    mean = np.einsum("i,ij->j", shares, units)
    units -= mean
    return middle + reach * mean, reach * np.sqrt(np.einsum("i,ij,ij->j", shares, units, units))


def apply_scaling(X: np.ndarray, offset: np.ndarray, divisor: np.ndarray) -> np.ndarray:
    """A new float64 matrix. What overflows here is refused by the kernel."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.subtract(X, offset, dtype=np.float64, order="C")
        scaled /= divisor
        if np.abs(offset).max() > 1e290:
            # The difference may have overflowed, and that of halves cannot.
            scaled = np.ascontiguousarray((X / np.float64(2) - offset / 2) / divisor * 2)
    return scaled
