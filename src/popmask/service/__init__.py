"""The long-running service: a Prefect server, workers, deployments and the download server."""
