# Two polld nodes on one Postgres, at 127.0.0.1:8080 and 127.0.0.1:8081. See docs/production.md.
name: polld

x-node: &node
  build: .
  restart: unless-stopped
  environment:
    POLLD_DATABASE_URL: postgres://polld@postgres/polld
    # Apart from the URL, so that the password needs no percent-encoding.
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    POLLD_SECRET_KEY: ${POLLD_SECRET_KEY:?set it to 64 hexadecimal digits, as from polld keygen, and keep it}
    POLLD_API_KEY: ${POLLD_API_KEY:?set it to TENANT=KEY}
    POLLD_ALLOW_NETWORK: ${POLLD_ALLOW_NETWORK:-}
    POLLD_PUBLIC_URL: ${POLLD_PUBLIC_URL:-}
    POLLD_LOG_FORMAT: json
  depends_on:
    postgres:
      condition: service_healthy
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # A node takes up to 10 s to drain.
  stop_grace_period: 15s

services:
  node-1:
    <<: *node
    ports: ["127.0.0.1:8080:8080"]

  node-2:
    <<: *node
    ports: ["127.0.0.1:8081:8080"]

  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: polld
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to a password for the database}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while the image sets up a new cluster, a temporary server answers on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=polld]
      interval: 2s
      retries: 30

volumes:
  postgres:
