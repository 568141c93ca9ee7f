# From the checkout's root: docker build -f deploy/Dockerfile -t popmask .
# On Linux torch brings its own CUDA libraries, so the GPU worker uses this image too.
FROM python:3.11-slim

WORKDIR /build
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
COPY flows flows
COPY tasks tasks
RUN pip install --no-cache-dir --constraint constraints.txt ".[dask,database,s3]" \
    && useradd --create-home --uid 1000 popmask \
    && install -d -o popmask /srv/out

USER 1000
WORKDIR /srv
EXPOSE 4200 4201 4202
ENTRYPOINT ["popmask"]
CMD ["serve", "/srv/work/configs", "--out", "/srv/out", "--host", "0.0.0.0"]
