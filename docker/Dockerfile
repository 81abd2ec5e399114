# Build from the checkout's root: docker build -f docker/Dockerfile -t rowtide .
FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path . --root /image/usr/local --no-track \
 && sh docker/furnish.sh /image

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /image/var/lib/rowtide /var/lib/rowtide
USER 65532:65532
ENV XDG_STATE_HOME=/var/lib
WORKDIR /var/lib/rowtide
ENTRYPOINT ["/usr/local/bin/rowtide"]
