"""Reads metrics, funnels and cohorts."""
