# Warren alone in a small image, as a user who is not root. From the root of the repository:
#
#     docker build --file deploy/Dockerfile --tag warren:local .

# The runtime image needs libgcc, and a glibc as new as the build image's.
ARG WARREN_BUILD_IMAGE=rust:1.95-bookworm
ARG WARREN_RUNTIME_IMAGE=gcr.io/distroless/cc-debian12:nonroot

FROM ${WARREN_BUILD_IMAGE} AS build
ARG WARREN_PROFILE=release
WORKDIR /src
COPY . .
RUN cargo install --locked --path warren --profile "${WARREN_PROFILE}" --root /out \
    && strip --strip-debug /out/bin/warren \
    && mkdir /out/empty

FROM ${WARREN_RUNTIME_IMAGE}
LABEL org.opencontainers.image.title="Warren" \
      org.opencontainers.image.description="An AMQP 0-9-1 broker taken apart into fronts, routers and queue nodes" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /out/bin/warren /usr/local/bin/warren
COPY LICENSE /usr/share/doc/warren/LICENSE
# A new volume takes its owner from the folder that it is mounted on.
COPY --from=build --chown=65532:65532 /out/empty /etc/warren
COPY --from=build --chown=65532:65532 /out/empty /var/lib/warren
USER 65532:65532
EXPOSE 5672 15672
HEALTHCHECK --interval=5s --timeout=5s --start-period=60s CMD ["warren", "health"]
ENTRYPOINT ["warren"]
CMD ["serve", "--amqp", "0.0.0.0:5672", "--http", "0.0.0.0:15672", "--data", "/var/lib/warren"]
