"""The learned blocks."""
