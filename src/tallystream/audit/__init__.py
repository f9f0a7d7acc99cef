"""Reconciles Kafka with the ledger, the ledger with the tables, and rollups with a recount.

Workers may be running. A row is written before its ledger entry, and the entry before the commit,
so each is read in the opposite order: a later read must find all that an earlier one implies.
"""
