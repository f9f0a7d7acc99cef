"""What a store holds beside the facts: the applied project, the ledger and the marks."""
