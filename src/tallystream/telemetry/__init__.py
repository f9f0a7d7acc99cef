"""What a process says about its own work: Prometheus counters and OpenTelemetry spans."""
