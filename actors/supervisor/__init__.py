"""The supervisor starts the cluster's processes, monitors them, and shuts them down in order."""
