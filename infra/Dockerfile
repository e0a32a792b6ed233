# From the repository's root:
#   docker build -f infra/Dockerfile -t policyline:cpu .
#   docker build -f infra/Dockerfile -t policyline:gpu --build-arg DEVICE=gpu .
ARG DEVICE=cpu

FROM python:3.11-slim-bookworm AS base
# curl is for health checks, and g++ for torch.compile.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl g++ \
    && rm -rf /var/lib/apt/lists/*
COPY infra/constraints.txt /opt/policyline/infra/
ENV PIP_CONSTRAINT=/opt/policyline/infra/constraints.txt PIP_NO_CACHE_DIR=1

FROM base AS cpu
RUN pip install uv && uv pip install --system --no-cache --compile-bytecode --torch-backend=cpu -c "$PIP_CONSTRAINT" torch

# The default torch wheel brings CUDA and NCCL with it. The driver comes from the host.
FROM base AS gpu
RUN pip install torch
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility

FROM ${DEVICE}
ARG EXTRAS=server,render
COPY . /opt/policyline
# infra/bin/ray replaces Ray's own command, so that KubeRay's `ray start` calls nobody either.
RUN pip install "/opt/policyline[${EXTRAS}]" \
    && install -m 755 /opt/policyline/infra/bin/* /usr/local/bin/ \
    && useradd --create-home --uid 10001 policyline \
    && install -d -o policyline -g policyline /home/policyline/state
USER 10001
WORKDIR /home/policyline
ENV DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true ORT_DISABLE_TELEMETRY=1 AWS_EC2_METADATA_DISABLED=true
CMD ["policyline", "--help"]
