"""Trees of many outputs beside scikit-learn's, both on one thread."""

from collections.abc import Iterator

from benchmarks.histograms import outputs
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from comparisons import Row, best_times
from treecore import CARTClassifier, CARTRegressor


def race(n_outputs: int, *, labels: bool) -> Row:
    X, y = outputs(n_outputs, 4000)
    y = y > 0 if labels else y
    ours = (CARTClassifier if labels else CARTRegressor)(n_jobs=1)
    peer = (DecisionTreeClassifier if labels else DecisionTreeRegressor)(random_state=0)
    train, X_test, y_test = (X[:2000], y[:2000]), X[2000:], y[2000:]
    times = best_times(lambda: ours.fit(*train), lambda: peer.fit(*train), budget=1)
    errors = [((model.predict(X_test) - 1.0 * y_test) ** 2).mean() for model in (ours, peer)]
    work = f"CART, 2000 x 20, {n_outputs} {'yes-or-no ' * labels}outputs, one thread"
    return Row(work, "scikit-learn", *times, 3, "test error {:.3f}, {:.3f}".format(*errors))


def many_outputs() -> Iterator[Row]:
    yield race(5, labels=False)
    yield race(500, labels=False)
    yield race(100, labels=True)


COMPARISONS = [many_outputs]
