# docs/deployment.md explains how to build, run and extend this image.
ARG BASE=debian:13-slim

FROM ${BASE} AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ python3-dev python3-venv
WORKDIR /src
COPY LICENSE MANIFEST.in README.md pyproject.toml setup.cfg setup.py ./
COPY actors actors
COPY protocol protocol
COPY tailrace tailrace
ARG EXTRAS=canal,clickhouse,iceberg,kafka,opensearch,parquet,postgresql,redis
RUN python3 -m venv /opt/tailrace \
    && /opt/tailrace/bin/pip install --no-cache-dir ".[${EXTRAS}]"

FROM ${BASE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates python3 tini tzdata \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --home-dir /var/lib/tailrace tailrace \
    && install -d -o tailrace -g tailrace /var/lib/tailrace
COPY --from=build /opt/tailrace /opt/tailrace
ENV PATH=/opt/tailrace/bin:${PATH}
# Kubernetes can check runAsNonRoot only against a number.
USER 10001:10001
# Relative paths start here, so one volume keeps the default state folder and any destination files.
WORKDIR /var/lib/tailrace
# tini passes a stop signal to the supervisor alone, and collects the processes that a killed handler leaves behind.
ENTRYPOINT ["tini", "--", "tailrace"]
CMD ["run"]
