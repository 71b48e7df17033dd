"""Meshes: their shapes, and the names of their axes."""
