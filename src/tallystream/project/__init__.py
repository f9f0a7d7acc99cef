"""The typed project file and its errors."""
