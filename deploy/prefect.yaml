# For a Prefect server and process workers that you run yourself, in place of `popmask serve`:
#   prefect deploy --all --prefect-file deploy/prefect.yaml
# The workers have popmask installed, so nothing is pulled. docs/how-to/run-a-service.md lists their environment.
name: popmask
pull: []

deployments:
  # One for each config, under that config's name. Here the schedule comes from this file, not from the config.
  - name: body-measures
    entrypoint: popmask.flows.served.release
    work_pool: {name: cpu}
    schedules:
      - {cron: "0 3 * * *", timezone: UTC}

  - name: held-run
    entrypoint: popmask.flows.served.approve
    work_pool: {name: cpu}

  # Named after its pool.
  - name: gpu
    entrypoint: popmask.flows.served.estimate
    work_pool: {name: gpu}
