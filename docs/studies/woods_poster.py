"""The two figures of the Deep Woods poster: MNIST digits, grouped by their clusters.

    TREECORE_DATA=FOLDER python woods_poster.py

Writes woods_one_tree.png and woods_two_trees.png. FOLDER/binary/mnist_10k.npz holds X_train and
X_test, with grey levels 0 to 255.
"""

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageOps
from public_data import load_arrays

from treecore.woods import RestrictedBoltzmannForest, plot_clusters

N_GREYS = 4


def main():
    data = load_arrays("mnist_10k")
    X, test = ((data[name] > 127).astype(np.float32) for name in ("X_train", "X_test"))
    for name, n_trees, depth in (("one_tree", 1, 6), ("two_trees", 2, 5)):
        model = RestrictedBoltzmannForest(n_trees=n_trees, depth=depth, random_state=0).fit(X)
        n_used = len(np.unique(model.apply(X), axis=0))
        print(f"{name}: {n_used} joint clusters hold rows; test score {model.score(test):.1f}")
        _, ax = plt.subplots(figsize=(10, 9.4), dpi=100, layout="constrained")
        plot_clusters(model, X, n_examples=6, ax=ax)
        ax.figure.canvas.draw()
        picture = Image.fromarray(np.asarray(ax.figure.canvas.buffer_rgba())).convert("L")
        picture = picture.crop(ImageOps.invert(picture).getbbox())
        picture = ImageOps.expand(picture, 6, fill=255)
        picture.quantize(N_GREYS).save(f"woods_{name}.png", optimize=True)


if __name__ == "__main__":
    main()
