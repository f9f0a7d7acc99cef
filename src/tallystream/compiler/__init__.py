"""Compiles a project to typed routes and SQL. It reads no stored data."""
