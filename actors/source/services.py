"""This module recognises managed services, where settings are changed through the provider and not by SET."""

from collections.abc import Mapping
from typing import NamedTuple


class Service(NamedTuple):
    """A managed service. `settings` names where its variables are set, and `binlog_hint` turns its binlog on."""

    name: str
    settings: str
    binlog_hint: str


RDS = Service(
    "Amazon RDS",
    "the instance's DB parameter group",
    "Turn on its automated backups: set the backup retention period to 1 day or more.",
)
AURORA = Service(
    "Amazon Aurora",
    "the DB cluster parameter group",
    "Connect to the writer. Set binlog_format to ROW in the DB cluster parameter group, and reboot the writer.",
)
CLOUD_SQL = Service(
    "Google Cloud SQL",
    "the instance's database flags",
    "Turn on point-in-time recovery for the instance; for a read replica, turn on binary logging.",
)
AZURE = Service(
    "Azure Database for MySQL",
    "the server parameters in the Azure portal",
    "Use a Flexible Server, which always writes a binlog.",
)


def recognise(variables: Mapping[str, str], host: str) -> Service | None:
    """Identify the service by its variables, which works through a tunnel. Older Azure shows only in the host."""
    suffixes = variables["version"].split("-")[1:]
    if "aurora_version" in variables:
        return AURORA
    if "/rdsdbbin/" in variables.get("basedir", ""):
        return RDS
    if "google" in suffixes:
        return CLOUD_SQL
    if "azure" in suffixes or host.lower().endswith(".mysql.database.azure.com"):
        return AZURE
    return None
