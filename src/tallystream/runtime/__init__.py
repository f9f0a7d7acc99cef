"""Opens a project, and runs its loads, consumers and upkeep."""
