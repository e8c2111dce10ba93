"""From matches to one rigid pose: hypotheses, verification and refinement. Lengths are in voxels."""
