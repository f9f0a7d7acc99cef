"""Puts consumers, upkeep and the web server to work: for good, or for one drain."""
