#!/bin/sh
# BRIDGE_URL=http://127.0.0.1:8080 DELIVERY_TOKEN=… ./long-job.sh COMMAND [ARGUMENT…]
# Runs a command as the rest of a pending delivery: heartbeats while it runs, then its result.
set -eu
[ $# -gt 0 ] || { echo "usage: $0 COMMAND [ARGUMENT…]" >&2; exit 2; }

post() {
  curl --silent --show-error --fail-with-body --max-time 10 --retry 5 --retry-connrefused \
    --data-raw "${2-}" "$BRIDGE_URL/v1/deliveries/$DELIVERY_TOKEN/$1"
}

# If the attempt is already over, this fails and the command does not run.
post heartbeat
(while sleep "${HEARTBEAT_SECONDS:-10}" && kill -0 $$; do post heartbeat || :; done) >/dev/null 2>&1 &
trap 'kill $! 2>/dev/null || :' EXIT

if "$@"; then
  post result '{"result": "success"}'
else
  post result "{\"result\": \"failed\", \"error\": \"exit status $?\"}"
fi
