# yaml-language-server: $schema=../deploy/meshd.schema.json
# Ten hosts share one vendor's quota. Run this same file on each.

cluster:
  url: redis://redis.internal:6379/0 # keep one with a password in MESHD_CLUSTER_URL instead
  name: prod
  expected_hosts: 10 # a host that has never reached the server takes a tenth

rules:
  - name: geocoder
    protocol: http
    outbound: {to: "geocoder.example:80"}
    limits:
      - scope: cluster
        token_bucket: {rate: 1000/s}
