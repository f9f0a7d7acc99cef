"""Plans and applies a change to the project, a rebuild or an unload."""
