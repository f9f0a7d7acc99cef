"""Runs an example on generated traffic, with no services."""
