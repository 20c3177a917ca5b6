# Any image with Go, a shell and Debian's path for CA roots will do.
ARG BUILD_IMAGE=golang:1.26

FROM ${BUILD_IMAGE} AS build
WORKDIR /out/data
WORKDIR /src
COPY . .
ARG VERSION=dev
RUN CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X imdp/internal/cli.stamped=${VERSION}" -o /out/imdp ./cmd/imdp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/imdp /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/data /data
# The volume is the only writable place, so SQLite's temporary files go there too.
ENV PATH=/usr/local/bin IMDP_CONFIG=/etc/imdp/imdp.yaml TMPDIR=/data
USER 65532:65532
VOLUME /data
HEALTHCHECK --interval=5s --timeout=5s --start-period=30s CMD ["imdp", "health"]
ENTRYPOINT ["imdp"]
CMD ["serve"]
