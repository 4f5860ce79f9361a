"""Tile geometry and merging, as pure functions on arrays."""
