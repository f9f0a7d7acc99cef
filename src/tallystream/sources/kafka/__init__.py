"""Kafka as a source of batches, and as the home of dead letters."""
