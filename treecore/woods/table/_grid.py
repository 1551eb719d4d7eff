"""The distinct values of a column without the noise of rounding, and the grid that they lie on."""

import numpy as np

MOST_DECIMALS = 12
# In steps: how far arithmetic may have moved a value, if there are enough others to show the grid.
_NOISE, _NOISE_AMONG_MANY, _MANY = 1e-9, 1e-3, 8
# Values that differ by a smaller share are one, reached by different arithmetic.
_TWINS = 1e-13
_CALENDAR_SLACK, _MOST_CALENDAR_VALUES = 0.12, 20_000


def find_values(cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, float, int | None]:
    """The sorted values, each cell's index in them, their step or 0, and their decimals or None."""
    values, index = np.unique(cells, return_inverse=True)
    values = values.astype(np.float64)
    is_single = (values.astype(np.float32) == values).all()
    precision = float(np.finfo(np.float32 if is_single else np.float64).eps)
    if (decimals := _count_decimals(values, precision)) is not None:
        whole, merged = np.unique(np.rint(values * 10.0**decimals), return_inverse=True)
        step = int(np.gcd.reduce(np.diff(whole.astype(np.int64)))) / 10.0**decimals
        return whole / 10.0**decimals, merged[index], step, decimals
    sizes = np.maximum(abs(values[1:]), np.median(abs(values)))
    is_new = np.append(True, np.diff(values) > _TWINS * sizes)
    values = values[is_new]
    return values, (is_new.cumsum() - 1)[index], _find_step(values, precision), None


def is_calendar(values: np.ndarray, step: float) -> bool:
    """Whether the values are nearly evenly spaced but on no full grid, as months or local days."""
    if not _MANY <= len(values) <= _MOST_CALENDAR_VALUES:
        return False
    gaps = np.diff(values)
    usual = np.median(gaps)
    return bool(usual > 1.5 * step and np.mean(abs(gaps - usual) < _CALENDAR_SLACK * usual) > 0.6)


def _count_decimals(values: np.ndarray, precision: float) -> int | None:
    for decimals in range(MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        whole, size = np.rint(scaled), abs(scaled)
        is_exact = not decimals and (whole == scaled).all()
        if size.max() > (2.0**61 if is_exact else 0.01 / precision):
            break
        n_steps = np.count_nonzero(np.diff(whole))
        noise = _NOISE_AMONG_MANY if n_steps >= _MANY else _NOISE
        if n_steps and (abs(scaled - whole) <= np.maximum(2 * precision * size, noise)).all():
            return decimals
    return None


def _find_step(values: np.ndarray, precision: float) -> float:
    """That of multiples of the least gap, such as grey levels over 255."""
    gaps = np.diff(values)
    if not (len(gaps) and (n_steps := np.rint(gaps / gaps.min()).sum()) < 0.001 / precision):
        return 0.0
    step = (values[-1] - values[0]) / n_steps
    places = (values - values[0]) / step
    is_safe = abs(values).max() < np.finfo(float).max / 4
    return float(step) if is_safe and abs(places - np.rint(places)).max() < 0.001 else 0.0
