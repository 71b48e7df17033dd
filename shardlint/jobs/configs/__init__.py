"""Readers of config formats. They give plain trees with places, and run nothing that they read."""
