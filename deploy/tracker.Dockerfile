FROM python:3.13-slim-bookworm

RUN apt-get update \
    && apt-get install --yes --no-install-recommends curl git openssh-client \
    && rm -r /var/lib/apt/lists/*

RUN --mount=type=bind,target=/source \
    python3 -m venv /opt/paceline \
    && /opt/paceline/bin/pip install --no-cache-dir --constraint /source/constraints.txt /source \
    && ln -s /opt/paceline/bin/paceline /usr/local/bin/paceline

# A new volume takes this folder's owner.
RUN useradd --uid 10001 --create-home --home-dir /var/lib/paceline paceline
USER 10001
ENV PACELINE_HOME=/var/lib/paceline
WORKDIR /var/lib/paceline
EXPOSE 8400
ENTRYPOINT ["paceline"]
