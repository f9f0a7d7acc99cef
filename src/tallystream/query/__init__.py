"""Reads metrics and funnels."""
