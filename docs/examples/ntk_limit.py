"""
Finite ensembles and their limit
================================

Finite soft-tree ensembles approach the tangent kernel as trees are added.

Left: the empirical kernel at initialisation against its limit. Middle: its error, and how far it
drifts during training. Right: trained ensembles against the curves that the kernel predicts.
Writes ntk_limit.png.
"""

import matplotlib.pyplot as plt
import numpy as np

from treecore.ntk import KernelGradientDescent, SoftTreeEnsembleRegressor, TreeNTK

OPTIONS = {"depth": 3, "hardness": 2.0, "bias_scale": 0.5}
RATE, STEPS = 0.1, 1000
kernel = TreeNTK(**OPTIONS)
rng = np.random.default_rng(0)
X, y, X_test = rng.normal(size=(10, 2)), rng.normal(size=10), rng.normal(size=(4, 2))


def ensemble(n_trees, seed=0, **options):
    theory = {"optimizer": "gd", "learning_rate": RATE, "scaling": None, "random_state": seed}
    return SoftTreeEnsembleRegressor(n_trees=n_trees, **theory, **OPTIONS, **options)


def draw_convergence(ax):
    angle = np.linspace(0, 180, 181)
    circle = np.column_stack([np.cos(np.radians(angle)), np.sin(np.radians(angle))])
    for n_trees in (16, 256, 4096):
        ax.plot(angle, ensemble(n_trees).empirical_ntk(circle, [[1, 0]]), label=f"{n_trees} trees")
    ax.plot(angle, kernel(circle, [[1, 0]]), "k--", label="limit")
    ax.set(title="The kernel at initialisation", xlabel="angle between two rows (degrees)")


def draw_errors(ax):
    sizes, K, errors = 4 ** np.arange(2, 7), kernel(X), []
    for n_trees in sizes:
        models = [ensemble(n_trees, seed, n_epochs=STEPS).fit(X, y) for seed in range(5)]
        start = np.array([model.empirical_ntk(X, initial=True) for model in models])
        end = np.array([model.empirical_ntk(X) for model in models])
        norms = np.linalg.norm([start - K, end - start], axis=(2, 3))
        errors.append(norms.mean(axis=1) / np.linalg.norm(K))
        print(f"{n_trees:5} trees: error {errors[-1][0]:.3f}, drift {errors[-1][1]:.3f}")
    ax.loglog(sizes, errors, "o-", label=["error at the start", f"drift in {STEPS} steps"])
    ax.loglog(sizes, sizes**-0.5, "k:", label="1 / sqrt(trees)")
    ax.set(title="Relative distance, mean of 5 runs", xlabel="trees")


def draw_curves(ax):
    times = np.unique(np.geomspace(1, STEPS, 16).astype(int))
    descent = KernelGradientDescent(kernel, learning_rate=RATE, discrete=True).fit(X, y)
    ax.semilogx(times, descent.predict(X_test, times), "k")[0].set_label("predicted")
    for n_trees, style in ((16, "C0:"), (1024, "C1o")):
        # Paired trees start at 0, as the mean over initialisations does.
        model, curves = ensemble(n_trees, init="paired", warm_start=True), []
        for n_steps in np.diff(times, prepend=0):
            curves.append(model.set_params(n_epochs=n_steps).fit(X, y).predict(X_test))
        ax.semilogx(times, curves, style, markersize=4)[0].set_label(f"{n_trees} trees")
    ax.set(title="Outputs on four new rows", xlabel="steps of gradient descent")


figure, axes = plt.subplots(1, 3, figsize=(12, 3.6), layout="constrained")
for draw, ax in zip((draw_convergence, draw_errors, draw_curves), axes, strict=True):
    draw(ax)
    ax.legend(frameon=False)
figure.savefig("ntk_limit.png", dpi=80)
