import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from woods.reference import MIXED, random_model, shaped_model

from treecore import woods

pytestmark = pytest.mark.slow

X = (load_digits().data[:200] > 7) * 1.0


@pytest.fixture
def ax():
    figure = Figure()
    yield figure.subplots()
    figure.draw_without_rendering()


def cells_of(ax):
    """The images of a grid, as (lines, columns, pixels), without their frames."""
    mosaic = np.ma.filled(ax.images[0].get_array(), np.nan)
    cells = mosaic.reshape(len(mosaic) // 9, 9, -1, 9)[:, 1:, :, 1:].transpose(0, 2, 1, 3)
    return cells.reshape(*cells.shape[:2], 64)


@pytest.mark.parametrize(("n_trees", "depth"), [(1, 6), (2, 5)])
def test_each_row_is_drawn_beside_the_label_of_its_cluster(ax, n_trees, depth):
    model = random_model(n_trees, depth, 64)
    cells = cells_of(woods.plot_clusters(model, X, n_clusters=12, n_examples=3, ax=ax))
    assert len(ax.texts) == 12
    for text in ax.texts:
        column, line = text.get_position()
        first = cells[int(line), round(column)]
        assert ",".join(map(str, model.apply([first])[0])) == text.get_text()


def test_filters_hang_under_their_parents_without_overlap(ax):
    model = shaped_model(MIXED, "binary", 64)
    woods.plot_filters(model, ax=ax)
    weights = model.components_[model.unit_tree_ == 0]
    assert_array_equal([image.get_array().ravel() for image in ax.images], weights)
    corners = np.array([image.get_extent() for image in ax.images])[:, [0, 3]]
    assert (corners[1:, 1] > corners[model.unit_parent_[1 : len(weights)], 1]).all()
    distances = np.abs(corners[:, None] - corners).max(axis=2)
    assert (distances + np.eye(len(corners)) >= 1).all()


def test_samples_are_the_models(ax):
    model = random_model(2, 2, 64)
    cells = cells_of(woods.plot_samples(model, 10, ax=ax)).reshape(-1, 64)
    assert_array_equal(cells[:10], model.sample(10, random_state=0))


def test_reconstructions_stand_under_their_rows(ax):
    model = woods.ReconstructionTrees(n_trees=3).fit(X)
    cells = cells_of(woods.plot_reconstructions(model, X, n_examples=5, ax=ax))
    assert_allclose(cells, [X[:5], model.reconstruct(X[:5])])


def test_a_boltzmann_forest_draws_its_imputations(ax):
    model, gaps = random_model(2, 2, 64), np.where(np.arange(64) < 32, X[:4], np.nan)
    assert_allclose(
        cells_of(woods.plot_reconstructions(model, gaps, ax=ax)), [gaps, model.impute(gaps)]
    )


@pytest.mark.parametrize(
    "model", [woods.RestrictedBoltzmannForest(n_epochs=3), woods.ReconstructionTrees(n_trees=3)]
)
def test_learning_curves_show_the_history(ax, model):
    woods.plot_learning_curve(model.fit(X, X_val=X[:50]), ax=ax)
    curves = [line.get_ydata() for line in ax.lines[:2]]
    assert_array_equal(curves, [model.history_["train"], model.history_["validation"]])


@pytest.mark.parametrize("n_epochs", [0, 4])
def test_a_stack_draws_its_last_stage_and_the_kept_epoch(ax, n_epochs):
    layers = [woods.RestrictedBoltzmannForest(n_trees=1, n_epochs=1)]
    model = woods.DeepWoodsRegressor(layers, fine_tune_epochs=n_epochs).fit(X, X[:, 20])
    woods.plot_learning_curve(model, ax=ax)
    assert_array_equal(ax.lines[1].get_ydata(), model.history_["validation"])
    assert ax.lines[2].get_xdata()[0] == 1 + model.history_["validation"].argmin()
    assert ("fine-tuning" in ax.get_xlabel()) == (n_epochs > 0)


def test_what_cannot_be_drawn_is_explained():
    model = random_model(1, 1, 10)
    with pytest.raises(ValueError, match=r"image_shape.*10 features"):
        woods.plot_samples(model)
    with pytest.raises(ValueError, match="X_val"):
        woods.plot_learning_curve(model)
    trees = woods.ReconstructionTrees(n_trees=1, categorical_features=[20]).fit(X)
    with pytest.raises(ValueError, match="category columns"):
        woods.plot_reconstructions(trees, X)
    with pytest.raises(TypeError, match="got DeepWoods"):
        woods.plot_filters(woods.DeepWoods())
