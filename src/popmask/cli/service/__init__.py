"""The service: its supervisor, workers, deployments, download server and review site."""
