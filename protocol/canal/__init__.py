"""Canal's client protocol, as CanalProtocol.proto and EntryProtocol.proto define it."""
