"""From matches to a warp field: the deformation graph, GraphSCNet and the other back ends. Lengths are voxels."""
