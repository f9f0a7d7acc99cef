"""The unit of work: a batch of messages, and what classifying it gives."""
