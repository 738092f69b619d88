# The build sees only this folder, so Cargo.toml must take federation-sdk from a git URL
# that the build can reach: not a path, and not file://.
FROM rust:1.95-bookworm AS build
WORKDIR /app
COPY Cargo.* ./
COPY src src
RUN cargo build --release

FROM debian:bookworm-slim
# The worker verifies servers with the system's authorities, and fires schedules by its time zones.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata && rm -rf /var/lib/apt/lists/*
COPY --from=build /app/target/release/NAME /usr/local/bin/worker
USER 65534
CMD ["worker"]
