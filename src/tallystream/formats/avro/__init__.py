"""Avro messages, files and schemas."""
