"""Drives canal-python with the commands that clients.py describes. It runs in that package's own environment."""

import json
import sys

from canal.client import Client
from canal.protocol import EntryProtocol_pb2 as entries

VALUES = {entries.TRANSACTIONBEGIN: entries.TransactionBegin, entries.TRANSACTIONEND: entries.TransactionEnd}


def plain(message):
    def value_of(field, value):
        if field.message_type:
            return [plain(each) for each in value]
        return field.enum_type.values_by_number[value].name if field.enum_type else value

    return {field.name: value_of(field, getattr(message, field.name)) for field in message.DESCRIPTOR.fields}


def described(entry):
    value = VALUES.get(entry.entryType, entries.RowChange).FromString(entry.storeValue)
    return entries.EntryType.Name(entry.entryType), plain(entry.header), plain(value)


def execute(client, command):
    match command:
        case "connect", port, user, password:
            client.connect("127.0.0.1", int(port))
            client.check_valid(user.encode(), password.encode())
        case "subscribe", filter, *id:
            client.subscribe(id[0].encode() if id else b"1001", b"example", filter.encode())
        case "get", size, milliseconds:
            batch = client.get_without_ack(int(size), int(milliseconds))
            return batch["id"], [described(entry) for entry in batch["entries"]]
        case name, *numbers:
            getattr(client, name)(*map(int, numbers))
    return None


if __name__ == "__main__":
    client = Client()
    for line in sys.stdin:
        try:
            answer = {"result": execute(client, line.removesuffix("\n").split("\t"))}
        except Exception as error:
            answer = {"error": str(error)}
        print("=", json.dumps(answer), flush=True)
