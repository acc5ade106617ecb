# podman build --format docker -t kraal .   or   docker build -f Containerfile -t kraal .

# Debian 12 with Rust 1.95 or later.
ARG BUILD_IMAGE=docker.io/library/rust:1.95-bookworm
# Nothing, or a Debian 12 if you want a shell. The C library is the build's either way.
ARG BASE_IMAGE=scratch
# `checkout` builds Kraal. `release` takes what deploy/release has left in dist/.
ARG SOURCE=checkout

FROM ${BUILD_IMAGE} AS tools
COPY php-wasm-build/install-tools /usr/local/bin/
RUN install-tools

FROM tools AS checkout
WORKDIR /source
COPY . .
# The caches keep PHP, its libraries and the crates, so a later build compiles only what has changed.
RUN --mount=type=cache,id=kraal,target=/cache \
    CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/cache/target KRAAL_BUILD_CACHE=/cache/guest deploy/release \
    && mv dist/kraal /release

FROM ${BUILD_IMAGE} AS release
COPY dist/kraal /release

FROM ${SOURCE} AS files
COPY deploy/container /container
RUN /container/assemble /release /image

FROM ${BASE_IMAGE}
LABEL org.opencontainers.image.title=Kraal
COPY --from=files /image /
ENV KRAAL_IN_CONTAINER=1 \
    PATH=/usr/local/bin:/usr/bin:/bin \
    PHPRC=/usr/local/etc/php \
    PHP_INI_SCAN_DIR=/usr/local/etc/php/conf.d \
    TMPDIR=/var/lib/kraal
# www-data, with the number that it has in OxPHP's image.
USER 82:82
WORKDIR /var/www/html
VOLUME /var/lib/kraal
EXPOSE 80 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s CMD ["kraal", "health"]
ENTRYPOINT ["kraal"]
CMD ["serve"]
