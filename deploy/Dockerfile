# From the repository's root:  docker build --file deploy/Dockerfile --tag landfall:0.1.0 .

# Both stages are of one Debian release, because the binary links to its glibc.
FROM rust:1.95-slim-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    CARGO_PROFILE_RELEASE_STRIP=symbols cargo build --locked --release --bin landfall \
    && cp target/release/landfall /landfall

FROM debian:trixie-slim
# For an upstream or a trace collector whose certificate is from a public authority.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /usr/share/doc/landfall/
COPY --from=build /landfall /usr/local/bin/
# A number, since the kubelet cannot tell from a name that the user is not root.
USER 65532:65532
ENTRYPOINT ["landfall"]
CMD ["serve"]
