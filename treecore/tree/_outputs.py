"""What a model's raw scores are called."""

from treecore._draw import plain
from treecore.tree._ensemble import EnsembleParts


def output_names(parts: EnsembleParts) -> list[str]:
    """For each raw score its class, or else its number. One score of a regressor needs no name."""
    classes, width = parts.link.classes, len(parts.base)
    if not classes:
        return ["prediction"] if width == 1 else [f"output {k}" for k in range(width)]
    if width == len(classes) and not parts.link.holds_fractions:
        labels = [[plain(target[1])] for target in classes]
    else:
        padding = ["no class"] * (width // len(classes))
        labels = [[*map(plain, target), *padding][: len(padding)] for target in classes]
    if len(classes) == 1:
        return labels[0]
    return [f"target {k}: {label}" for k, target in enumerate(labels) for label in target]


def scale_name(parts: EnsembleParts) -> str:
    """What the raw scores are."""
    link = parts.link
    if link.holds_fractions:
        return "probability"
    names = {"identity": "prediction", "logistic": "log-odds", "exp": "log of the prediction"}
    return names.get(link.name, "raw score") if link.scale == 1 else "raw score"
