"""Procedural scenes and bodies, and the sensors that scan them. Lengths are metres, and z is up."""

from malca.simulation.bodies import MeshSequence
from malca.simulation.sequences import simulate_body_survey, simulate_deforming_pair, simulate_specimens, view_sequence
from malca.simulation.surveys import simulate_pair, simulate_survey

__all__ = [
    "MeshSequence",
    "simulate_body_survey",
    "simulate_deforming_pair",
    "simulate_pair",
    "simulate_specimens",
    "simulate_survey",
    "view_sequence",
]
