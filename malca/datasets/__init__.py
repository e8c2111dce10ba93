"""Scans with known poses, for training and evaluation."""
