"""The batch path and its sources."""
