"""Procedural scenes and the sensors that scan them. Lengths are metres, and z is up."""

from malca.simulation.surveys import simulate_pair, simulate_survey

__all__ = ["simulate_pair", "simulate_survey"]
