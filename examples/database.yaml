# yaml-language-server: $schema=../deploy/meshd.schema.json
# Guard a database and a cache from their clients, and the clients from them. Run this on the clients' host.

rules:
  # request-reply sees each query on a pooled connection. It is wrong for connections that
  # use LISTEN, replication or pub/sub: give those a tcp rule on another port, or no rule.
  - name: orders-db
    protocol: request-reply
    outbound: {to: "db.internal:5432"}
    limits:
      # After a restart, pools reconnect at an even 50 a second and not all at once.
      - unit: connections
        leaky_bucket: {rate: 50/s, capacity: 100}
      # A burst of queries passes, the next 1000 wait their turn, and the rest are reset.
      - token_bucket: {rate: 2000/s, capacity: 500, queue: 1000}
    # This host's part of the server's max_connections.
    bulkhead: {max_connections: 20}
    timeouts: {connect: 1s, response: 30s}

  # A cache that hangs is worse than none: fail fast, so that clients go to the database.
  - name: cache
    protocol: request-reply
    outbound: {to: "cache.internal:6379"}
    timeouts: {connect: 250ms, response: 250ms} # too short for BLPOP and other blocking commands
    breaker: {open_for: 2s}
