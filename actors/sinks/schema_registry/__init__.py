"""The client of a schema registry with Confluent's API, for the destinations that carry Avro. It is no destination."""
