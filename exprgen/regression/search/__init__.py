"""Finds formulas for some data. docs/fitting.md describes the method, and loop.py is the place to start."""
