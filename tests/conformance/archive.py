"""A user's sink that keeps each batch in memory until it is flushed."""

from tailrace import Sink


class Archive(Sink):
    def __init__(self, path):
        self.path = path

    def open(self):
        self.pending = b""

    def write(self, events):
        self.pending += self.lines(events)

    def flush(self):
        with open(self.path, "ab") as file:
            file.write(self.pending)
        self.pending = b""


class Forgetful(Archive):
    """It breaks the contract: what it has acknowledged is only written when it is closed."""

    def flush(self):
        pass

    def close(self):
        super().flush()
