"""Training: examples, losses, the optimiser and the loop."""

from malca.datasets.sources import open_training_data
from malca.training.recipe import Recipe
from malca.training.run import starting_point, train

__all__ = ["Recipe", "open_training_data", "starting_point", "train"]
