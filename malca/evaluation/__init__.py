"""Metrics, and the protocols that average them."""
