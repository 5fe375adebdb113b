"""This package holds the Pykka actors and the processes of a cluster."""
