"""A drawn pick-and-place scene, and a labelled dataset of it."""
