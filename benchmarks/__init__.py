"""Benchmarks on real Kafka. docs/benchmarks.md has the method and the figures."""
