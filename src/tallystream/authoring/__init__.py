"""Helps to write a project: a first draft from a sample, fixtures, and the reference."""
