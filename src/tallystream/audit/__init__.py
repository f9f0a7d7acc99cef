"""Reconciles Kafka with the ledger, the ledger with the tables, and rollups with a recount.

Workers may be running. A row is written before its ledger entry, and the entry before the commit,
so each is read in the opposite order: whatever an earlier read promises, a later one must find.
"""
