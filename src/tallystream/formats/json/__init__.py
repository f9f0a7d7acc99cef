"""JSON messages and files."""
