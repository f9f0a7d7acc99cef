"""Change events in the envelope that Debezium writes, in JSON or Avro."""
