"""Geometry with no learned part: orders, transforms, fits, normals and pyramids."""
