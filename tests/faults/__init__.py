"""The fault run: real workers under seeded faults, checked against a plain recount."""
