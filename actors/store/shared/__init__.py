"""Shared state keeps a stream's store and its lease in PostgreSQL or MySQL, where a standby can reach them."""
