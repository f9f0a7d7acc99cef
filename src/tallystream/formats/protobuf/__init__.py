"""Protobuf messages, bare or in the schema registry's wire format."""
