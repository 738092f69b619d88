#!/usr/bin/env bash
# Writes the user `federation` beside the definitions, with a salted hash of
# RABBITMQ_PASSWORD, and then runs its arguments. No password is ever committed.
set -euo pipefail

# RabbitMQ's format: base64 of the salt and of SHA-256 over salt and password.
# The salt is fixed so that the file is the same at every boot and on every node.
# A file that changed would make the broker import all its definitions again.
salt=fed1
hash=$({
    printf %s "$salt"
    printf %s "$salt${RABBITMQ_PASSWORD:?}" | openssl dgst -sha256 -binary
} | base64)

cat >"${DEFINITIONS_DIR:-/etc/rabbitmq/definitions.d}/1-users.json" <<JSON
{
  "vhosts": [{"name": "federation"}],
  "users": [{"name": "federation", "password_hash": "$hash",
             "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": "monitoring,policymaker"}],
  "permissions": [{"user": "federation", "vhost": "federation", "configure": ".*", "write": ".*", "read": ".*"}]
}
JSON
unset RABBITMQ_PASSWORD
exec "$@"
