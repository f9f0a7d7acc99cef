"""Finds and removes what the store holds of erased people."""
