"""Many scans into one frame: which pairs to try, joining groups, and the pose graph."""
