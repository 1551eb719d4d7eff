"""What a model file can name of this package. A class that is renamed keeps its old name."""

CLASSES: dict[str, type] = {}
