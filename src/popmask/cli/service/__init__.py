"""The service: its supervisor, workers, deployments and download server."""
