"""Rewrites an expression so that it gives the true value, or says on which rows it cannot.

The engine's arithmetic wraps, truncates and clamps in silence. The rewritten SQL computes in types
that are wide enough, and comes with the conditions under which its value must not be used.
"""
