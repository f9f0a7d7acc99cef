#!/bin/sh
# Writes the configuration of ClickHouse, Prometheus and Grafana for the project, into a folder.
set -eu
folder=$1

tallystream monitoring "$folder" --target worker-1:8000 --target worker-2:8000 --target api:8000
tallystream token --expires 365d > "$folder/prometheus/token"

grants=$(tallystream store grants)
mkdir -p "$folder/clickhouse"
{
    printf '%s\n' "$grants"
    for user in "writer $WRITER_PASSWORD" "analyst $ANALYST_PASSWORD"; do
        name=${user% *}
        role=$(printf '%s\n' "$grants" | grep -o "[^ ]*_$name." | head -n 1)
        hash=$(printf %s "${user#* }" | sha256sum | cut -d ' ' -f 1)
        echo "CREATE USER OR REPLACE $name IDENTIFIED WITH sha256_hash BY '$hash' DEFAULT ROLE $role;"
    done
} > "$folder/clickhouse/users.sql"
