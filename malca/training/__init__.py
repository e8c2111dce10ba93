"""Training: examples, losses, the optimiser and the loop."""
