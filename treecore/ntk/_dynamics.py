"""Gradient descent on a function f = f0 + K c, followed in its coefficients c.

The objective is the mean loss of the n rows plus ``ridge * c @ K @ c / (2 n)``. With ``rate`` the
learning rate over n, a step moves c by ``-rate * (loss'(f) + ridge * c)``.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.integrate import solve_ivp
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning

from treecore._core.alerts import warn
from treecore._core.jobs import Bar
from treecore._core.threads import one_blas_thread
from treecore.ntk._blas import matmul

# From values to the loss of each row, and its derivative by those values.
Loss = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

# LSODA takes long steps where the flow is stiff, but factorises a matrix of this order to do so.
_MOST_FOR_LSODA = 1000


@dataclass(frozen=True)
class Descent:
    rate: float
    ridge: float
    discrete: bool
    momentum: float

    def gains(self, eigenvalues: np.ndarray, time: float) -> np.ndarray:
        """For squared loss: the coefficient that a unit target on each eigenvector has by then."""
        values = eigenvalues + self.ridge
        resolved = values > resolution(eigenvalues)
        # Rounding hides these directions. They learn as 0 does, until that would magnify noise.
        elapsed = self.rate * time / (1 - self.momentum)
        if time == np.inf or elapsed * resolution(eigenvalues) > 1:
            return np.where(
                resolved, self._gains(np.where(resolved, values, values.max()), time), 0
            )
        return self._gains(values, time)

    def _gains(self, values: np.ndarray, time: float) -> np.ndarray:
        steps = self.rate * values
        with np.errstate(all="ignore"):
            if time == np.inf:
                return 1 / values
            if self.momentum:
                # One step is a linear map of (coefficient, velocity, 1).
                step = np.zeros((len(values), 3, 3))
                step[:, :2, 0] = np.array([1, 0]) - steps[:, None]
                step[:, :2, 1], step[:, :2, 2], step[:, 2, 2] = self.momentum, self.rate, 1
                return np.linalg.matrix_power(step, int(time))[:, 0, 2]
            learnt = -np.expm1(time * (np.log1p(-steps) if self.discrete else -steps))
            if self.discrete:
                learnt = np.where(steps < 1, learnt, 1 - (1 - steps) ** time)
            return np.where(steps > 0, learnt / values, self.rate * time)

    def integrate(
        self,
        K: np.ndarray,
        loss: Loss,
        start: np.ndarray,
        times: np.ndarray,
        n_jobs: int | None,
        verbose: bool,
    ) -> np.ndarray:
        """The coefficients at sorted, distinct, finite times, for any loss."""

        def velocity(coefficients: np.ndarray) -> np.ndarray:
            values = start + matmul(K, coefficients, n_jobs)
            if not np.isfinite(values).all():
                raise diverged()
            return -self.rate * (loss(values)[1] + self.ridge * coefficients)

        path = np.zeros((len(times), *start.shape))
        if not times[-1]:
            return path
        with (
            one_blas_thread(),
            np.errstate(over="ignore", invalid="ignore"),
            Bar(verbose, int(times[-1]), "Descent", "step") as bar,
        ):
            if not self.discrete:
                return self._flow(velocity, start.shape, times, np.diagonal(K).max(), bar)
            coefficients, move = np.zeros(start.shape), np.zeros(start.shape)
            for index, n_steps in enumerate(np.diff(times, prepend=0)):
                for _ in range(int(n_steps)):
                    move = self.momentum * move + velocity(coefficients)
                    coefficients += move
                    bar.advance()
                path[index] = coefficients
        return path

    def _flow(
        self,
        velocity: Callable[[np.ndarray], np.ndarray],
        shape: tuple[int, ...],
        times: np.ndarray,
        largest_entry: float,
        bar: Bar,
    ) -> np.ndarray:
        reached = 0

        def derivative(time: float, flat: np.ndarray) -> np.ndarray:
            nonlocal reached
            if (whole := int(min(time, times[-1]))) > reached:
                bar.advance(whole - reached)
                reached = whole
            return velocity(flat.reshape(shape)).ravel()

        origin = np.zeros(int(np.prod(shape)))
        # The coefficients that the first gradient would call for, if the rows were unrelated.
        typical = (
            np.abs(derivative(0, origin)).max() / self.rate / (largest_entry + self.ridge or 1)
        )
        result = solve_ivp(
            derivative,
            (0, times[-1]),
            origin,
            "LSODA" if len(origin) <= _MOST_FOR_LSODA else "RK45",
            times,
            rtol=1e-9,
            atol=1e-11 * (typical or 1),
        )
        if not result.success:
            raise ValueError(f"The flow could not be integrated: {result.message}")
        return result.y.T.reshape(len(times), *shape)

    def minimum(
        self,
        values: np.ndarray,
        vectors: np.ndarray,
        loss: Loss,
        start: np.ndarray,
        n_jobs: int | None,
    ) -> np.ndarray:
        """The coefficients where descent ends, found in coordinates where the ridge is round."""
        resolved = values > resolution(values)
        roots = np.sqrt(values[resolved])[:, None]
        # With this scale the Hessian is the identity when the loss is squared.
        scale = 1 / np.sqrt(roots**2 + self.ridge)
        basis = vectors[:, resolved]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = scale * flat.reshape(len(roots), -1)
            losses, slopes = loss(start + matmul(basis, roots * weights, n_jobs))
            gradient = roots * matmul(basis.T, slopes, n_jobs) + self.ridge * weights
            return losses.sum() + self.ridge * (weights**2).sum() / 2, (scale * gradient).ravel()

        origin = np.zeros(len(roots) * start.shape[1])
        options = {"ftol": 0, "gtol": 1e-10, "maxiter": 10_000}
        with one_blas_thread():
            result = minimize(objective, origin, jac=True, method="L-BFGS-B", options=options)
        if np.abs(result.jac).max() > 1e-5 * np.abs(objective(origin)[1]).max():
            warn(
                "The loss did not settle at a minimum. Give a positive ridge, or a finite t.",
                ConvergenceWarning,
            )
        return matmul(basis, scale * result.x.reshape(len(roots), -1) / roots, n_jobs)


def resolution(eigenvalues: np.ndarray) -> float:
    """Eigenvalues up to this size are rounding errors."""
    return len(eigenvalues) * float(np.finfo(float).eps * eigenvalues.max())


def diverged() -> ValueError:
    return ValueError("The descent diverges. Use a learning_rate below max_learning_rate_.")
