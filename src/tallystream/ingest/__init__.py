"""The batch path: every message is classified and stored here."""
