# Untested: it has been checked by reading alone.
#
#   docker build -t strata .                                        # NVIDIA; --build-arg PRESET=cpu for none
#   docker run --gpus all -p 127.0.0.1:8080:8080 -v strata:/cache -e STRATA_API_KEY=KEY strata MODEL

FROM debian:12 AS build
ARG PRESET=cuda
COPY . /strata
RUN /strata/scripts/package "$PRESET"

FROM debian:12-slim
RUN --mount=from=build,source=/strata/build/packages,target=/packages \
    apt-get update && apt-get install --yes --no-install-recommends /packages/*.deb && rm -r /var/lib/apt/lists \
    && install --directory --owner=nobody /cache
USER nobody
ENV XDG_CACHE_HOME=/cache NVIDIA_DRIVER_CAPABILITIES=compute,utility
VOLUME /cache
EXPOSE 8080
ENTRYPOINT ["strata-server", "--host", "0.0.0.0"]
