"""What can become of a message."""

OUTCOMES = ("accepted", "rejected", "parked", "skipped", "withdrawn")
"""`withdrawn` is a message whose load was taken back. It has not arrived, until it comes again."""

ACCEPTED, REJECTED, PARKED, SKIPPED, WITHDRAWN = range(5)

UNKNOWN = -1
