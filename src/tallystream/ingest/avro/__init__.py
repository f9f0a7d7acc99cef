"""Avro messages and schemas."""
