#!/usr/bin/env bash
# Registers a job with a webhook, waits for it and prints its result, with curl and jq.
set -euo pipefail

polld() {
  curl -sS --fail-with-body -H "Authorization: Bearer ${POLLD_KEY:-}" "${POLLD_URL:-http://127.0.0.1:8080}$1" "${@:2}"
}

job=$(
  polld '/v1/jobs?wait=60' --data-binary @- <<JSON
{
  "base_url": "${UPSTREAM_URL:-http://127.0.0.1:9000}",
  "submit": {"url": "reports", "json": {"topic": "tides"}},
  "poll": {"url": "reports/{{ submit.body.id }}"},
  "webhook": {"url": "${RECEIVER_URL:-http://127.0.0.1:9001}"}
}
JSON
) || { echo "$job" >&2; exit 1; }

if [[ $(jq -r .state <<<"$job") != succeeded ]]; then
  jq '{state, error}' <<<"$job" >&2
  exit 1
fi
polld "/v1/jobs/$(jq -r .id <<<"$job")/result"
echo
