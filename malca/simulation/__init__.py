"""Procedural scenes and the sensors that scan them. Lengths are metres, and z is up."""
