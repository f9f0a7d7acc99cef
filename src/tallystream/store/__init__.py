"""The connection to ClickHouse, embedded or on a server."""
