"""Pure functions from the project to SQL."""
