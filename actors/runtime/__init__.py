"""Every process uses these modules: actors, sockets, signals, logging and the pipeline's configuration."""
