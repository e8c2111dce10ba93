"""Procedural scenes and bodies, and the sensors that scan them. Lengths are metres, and z is up."""

from malca.simulation.bodies import MeshSequence
from malca.simulation.scenes import simulate_pair, simulate_scene
from malca.simulation.sequences import simulate_body_scene, simulate_deforming_pair, simulate_specimens, view_sequence

__all__ = [
    "MeshSequence",
    "simulate_body_scene",
    "simulate_deforming_pair",
    "simulate_pair",
    "simulate_scene",
    "simulate_specimens",
    "view_sequence",
]
