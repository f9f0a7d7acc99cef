"""Precomputed hours and days of each fact, and the settling that keeps them current."""
