"""Tests of the runtime shim."""
