"""The store's tables. Each has one module, with its DDL, its writes and its reads."""
