# yaml-language-server: $schema=../deploy/meshd.schema.json
# Slow down password guessing. Run this on the web server's host.
#
# A caller is the address on the packet. Behind a proxy that is the proxy's, for all of its users.

rules:
  - name: login
    protocol: http
    inbound: {port: 8080}
    limits:
      # Five tries a minute. The path is a prefix, and /LOGIN or //login is no way round it.
      - only: &login {method: POST, path: /login}
        per: source
        sliding_window: {window: 1min, threshold: 5}
      # A patient guesser with many addresses in one network.
      - only: *login
        per: source
        prefix: {v4: 24, v6: 48}
        sliding_window: {window: 1h, threshold: 200, buckets: 12}
      # Hashing a password is slow, so space out all logins and keep the CPU for everything else.
      - only: *login
        leaky_bucket: {rate: 20/s, capacity: 40}
      - only: {method: POST, path: /password-reset}
        per: source
        token_bucket: {rate: 3/h, capacity: 3}
