"""The few primitives with tuned back ends: Numba on the CPU, plain torch anywhere."""
