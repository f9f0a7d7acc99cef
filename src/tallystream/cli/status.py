"""`status` and `rejects`: the ledger and the rejected messages."""
