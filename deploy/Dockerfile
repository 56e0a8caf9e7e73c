# From the repository's root:  docker build --file deploy/Dockerfile --tag landfall:0.1.0 .

# Both stages are of one Debian release, because the binary links to its glibc.
FROM rust:1.95-slim-trixie AS build
# The load test that trains the build stops its servers with `kill`.
RUN apt-get update && apt-get install --yes --no-install-recommends procps && rustup component add llvm-tools
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    deploy/build-tuned && strip -o /landfall target/tuned/landfall

FROM debian:trixie-slim
# For an upstream or a trace collector whose certificate is from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/landfall/
COPY --from=build /landfall /usr/local/bin/
# A number, since the kubelet cannot tell from a name that the user is not root.
USER 65532:65532
ENTRYPOINT ["landfall"]
CMD ["serve"]
