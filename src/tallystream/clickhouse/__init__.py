"""Connections to ClickHouse, embedded or on a server, with quoting and errors."""
