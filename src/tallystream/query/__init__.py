"""Reads: metrics and funnels, and the rollups that make them fast."""
