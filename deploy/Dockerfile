# From the root of the repository: docker build -f deploy/Dockerfile -t awaitscope:0.1.0 .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo xtask dist --host && dpkg-deb --extract target/dist/*.deb /package

FROM scratch
COPY --from=build /package/usr/bin/awaitscope /usr/bin/awaitscope
COPY --from=build /package/usr/share/doc/awaitscope /usr/share/doc/awaitscope
# For pushes and debuginfod over HTTPS.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
# Mount volumes there, and the root can be read-only.
ENV STATE_DIRECTORY=/var/lib/awaitscope
ENV XDG_CACHE_HOME=/var/cache/awaitscope
EXPOSE 7469
# It runs as root, since container engines give another user none of the added capabilities.
ENTRYPOINT ["/usr/bin/awaitscope"]
CMD ["daemon"]
