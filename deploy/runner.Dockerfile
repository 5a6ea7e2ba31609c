# Engines are compiled in this image, so it has CUDA's compiler. The host's driver must support its version.
ARG CUDA_IMAGE=nvidia/cuda:12.8.1-devel-ubuntu24.04
FROM ${CUDA_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends \
        build-essential ca-certificates ccache cmake git libcurl4-openssl-dev libnuma-dev libssl-dev \
        ninja-build python3-dev python3-venv \
    && rm -r /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source \
    python3 -m venv /opt/paceline \
    && /opt/paceline/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && ln -s /opt/paceline/bin/paceline /usr/local/bin/paceline

# A new volume takes this folder's owner. Weights and downloads are cached in it too.
RUN useradd --uid 10001 --create-home --home-dir /var/lib/paceline paceline
USER 10001
ENV PACELINE_HOME=/var/lib/paceline
WORKDIR /var/lib/paceline
ENTRYPOINT ["paceline"]
