# shellcheck shell=bash
# Starts servers for a script, and stops them when it ends. Source it from the repository's root, with $work set to
# an empty folder for their logs and data.

polld=${POLLD_BIN:-target/debug/polld}
servers=()

# Settings of the caller's own polld, and the caller's proxy, have no place between these servers.
unset "${!POLLD_@}"
export no_proxy=127.0.0.1 NO_PROXY=127.0.0.1

stop_servers() {
  local status=$?
  if ((${#servers[@]})); then kill "${servers[@]}" 2>/dev/null || true; fi
  wait
  if ((status)); then tail -v -n 15 "${work:?}"/*.log >&2 || true; fi
}
trap stop_servers EXIT

# await_line LOG PATTERN: prints the first match, once a server has written it.
await_line() {
  for _ in {1..600}; do
    if grep -m 1 -oE "$2" "$1"; then return; fi
    kill -0 "${servers[-1]}" 2>/dev/null || break
    sleep 0.1
  done
  echo "$1 has no line like: $2" >&2
  return 1
}

# serve NAME VARIABLE COMMAND...: starts a server that prints "listening on URL", and exports VARIABLE as that URL.
serve() {
  local log=${work:?}/$1.log line
  : >"$log"
  "${@:3}" >>"$log" 2>&1 &
  servers+=($!)
  line=$(await_line "$log" 'listening on http://[0-9.:]+')
  export "$2=${line#listening on }"
}

# serve_polld FLAG...: polld on a new database, with a key. Exports POLLD_URL and POLLD_KEY.
serve_polld() {
  if [[ ! -x $polld ]]; then
    echo "There is no $polld. Run \`cargo build\`, or set POLLD_BIN." >&2
    return 1
  fi
  local key
  key=$("$polld" keygen)
  serve polld POLLD_URL "$polld" serve --listen 127.0.0.1:0 --database-url "sqlite://$work/polld.db" \
    --api-key "tests=$key" "$@"
  export POLLD_KEY=$key
}
