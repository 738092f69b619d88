# fedctl, for the dashboard, the migration and operators. Build it in the repository's root:
#   docker build -f deploy/Dockerfile -t fedctl .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p federation-cli

FROM debian:bookworm-slim
# fedctl verifies servers with the system's authorities, and fires schedules by its time zones.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/fedctl /usr/local/bin/
USER 65534
ENTRYPOINT ["fedctl"]
