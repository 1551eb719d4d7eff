"""Monotonic trees, and their pictures in the Poincaré disk."""
