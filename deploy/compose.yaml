# The service on PostgreSQL, with a GPU worker, and the review site behind TLS. This file has not been run.
# docs/how-to/run-a-service.md lists the variables to set.
name: popmask

x-popmask: &popmask
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  restart: unless-stopped
  stop_grace_period: 1m

services:
  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?set a password of letters and digits}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 12

  service:
    <<: *popmask
    command:
      - serve
      - /srv/work/configs
      - --out=/srv/out
      - --host=0.0.0.0
      - --download-url=${DOWNLOAD_URL:-http://127.0.0.1:4201}
      - --review-host=0.0.0.0
      - --review-url=https://${REVIEW_HOST:-review.localhost}
      - --no-gpu-worker
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${DATABASE_PASSWORD}@database/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${STAFF_LOGIN:?set USER:PASSWORD for Prefect}
      POPMASK_DOWNLOAD_AUTH: ${DOWNLOAD_LOGIN:?set USER:PASSWORD for downloads}
    # On the host's loopback. Put a TLS proxy in front to go further. The review site is reached only through `tls`.
    ports:
      - 127.0.0.1:4200:4200
      - 127.0.0.1:4201:4201
    volumes:
      - ${WORK:?set the absolute path of the folder that holds configs/ and the tables}:/srv/work:ro
      - store:/srv/out
    depends_on:
      database:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health', timeout=5)"]
      interval: 10s
      start_period: 3m

  # Caddy signs the certificate itself. For a public name, drop --internal-certs to have it fetch one.
  tls:
    image: caddy:2
    restart: unless-stopped
    command: caddy reverse-proxy --from ${REVIEW_HOST:-review.localhost} --to service:4202 --internal-certs
    ports:
      - ${REVIEW_IP:-127.0.0.1}:443:443
    volumes:
      - certificates:/data
    depends_on:
      - service

  gpu-worker:
    <<: *popmask
    command: [worker, --pool, gpu]
    environment:
      PREFECT_API_URL: http://service:4200/api
      PREFECT_API_AUTH_STRING: ${STAFF_LOGIN}
    # A method reads the files that its config names, such as a saved model, at the service's paths.
    volumes:
      - ${WORK}:/srv/work:ro
      - store:/srv/out
    depends_on:
      service:
        condition: service_healthy
    # Without this section the worker says so, and trains on the CPU.
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  certificates:
  database:
  store:
