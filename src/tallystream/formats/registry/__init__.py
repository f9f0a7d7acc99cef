"""The schema registry: how a message names its schema, and the client that fetches it."""
