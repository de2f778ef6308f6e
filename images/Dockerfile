# The default image for workspaces: Debian with git, a C and C++ compiler and curl, and mise for
# every other toolchain (`mise use node@22`, or a project's mise.toml).
#
#     docker build -t localhost/sbxfs-dev images

ARG BASE=docker.io/library/debian:trixie-slim
ARG MISE=docker.io/jdxcode/mise:latest

FROM $MISE AS mise

FROM $BASE
RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends \
        build-essential ca-certificates curl git less openssh-client pkg-config procps unzip \
        xz-utils \
    && rm -rf /var/lib/apt/lists/*
COPY --from=mise /usr/local/bin/mise /usr/local/bin/mise

# A name for run_as=1000:1000, without which ssh and some build tools refuse to run.
RUN useradd --uid 1000 --user-group --home-dir /home/sandbox --no-create-home sandbox

# sbxfs runs these before any command, so nothing that a workspace leaves in /cache may hide them.
RUN for tool in chmod cp date git head mkdir mv rm sh sleep; do \
        ln -s "$(command -v $tool)" /usr/local/sbin/ || exit; \
    done

# Toolchains go to the /cache volume, so they work with a read-only root and `cache=` shares them.
ENV LANG=C.UTF-8 \
    MISE_DATA_DIR=/cache/mise-data \
    MISE_TRUSTED_CONFIG_PATHS=/workspace \
    MISE_YES=1 \
    PATH=/usr/local/sbin:/cache/mise-data/shims:$PATH
WORKDIR /workspace
