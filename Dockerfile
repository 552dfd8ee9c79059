FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --release --locked --bin syncer \
    && config/rootfs.sh target/release/syncer /rootfs

FROM scratch
LABEL org.opencontainers.image.title="syncer" org.opencontainers.image.licenses="Apache-2.0"
COPY --from=build /rootfs/ /
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/syncer"]
CMD ["--help"]
