"""Input, working frames, prepared and encoded scans, and a pair of them."""
