#!/bin/sh
# Prints the secrets that compose.yaml needs. Keep them in deploy/.env.
set -eu
for name in TALLYSTREAM_SECRET ADMIN_PASSWORD WRITER_PASSWORD ANALYST_PASSWORD; do
    echo "$name=$(openssl rand -hex 32)"
done
