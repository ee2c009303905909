FROM docker.io/library/rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# The flags reach only the last link: procedural macros cannot be built static.
# Packed relocations save most of a MiB of resident memory.
RUN cargo rustc --locked --release --package etcd-operator --bin etcd-operator \
    -- -C target-feature=+crt-static -C link-arg=-Wl,-z,pack-relative-relocs

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=build /src/target/release/etcd-operator /manager
COPY LICENSE /licenses/LICENSE
USER 65532:65532
ENTRYPOINT ["/manager"]
