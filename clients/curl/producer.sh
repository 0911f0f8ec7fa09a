#!/bin/sh
# BRIDGE_URL=http://127.0.0.1:8080 BRIDGE_TOKEN=… ./producer.sh QUEUE CLASS ARGS_JSON
# Prints the receipt. The three words go into the JSON as they are, so they must be your own.
set -eu
[ $# = 3 ] || { echo "usage: $0 QUEUE CLASS ARGS_JSON" >&2; exit 2; }

# The key makes --retry safe.
key=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
curl --silent --show-error --fail-with-body --max-time 10 --retry 5 --retry-connrefused \
  --header "Authorization: Bearer ${BRIDGE_TOKEN-}" --header "Idempotency-Key: $key" \
  --data-raw "{\"queue\": \"$1\", \"class\": \"$2\", \"args\": $3, \"idempotency_window\": \"2m\"}" \
  "$BRIDGE_URL/v1/jobs"
