"""Fits the constants of expressions to data."""
