"""Compiled loops. Bounds checks are off: callers validate what they pass."""
