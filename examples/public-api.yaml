# yaml-language-server: $schema=../deploy/meshd.schema.json
# A host that serves an API to the internet. Run this on that host.

rules:
  # Inside TLS meshd sees connections and bytes, but not requests.
  - name: api-tls
    inbound:
      port: 443
      except: [10.0.0.0/8] # health checks and your own services are left alone
    limits:
      # One caller may open 50 connections at once, and 10 a second after that.
      - per: source
        token_bucket: {rate: 10/s, capacity: 50}
      # Uploads are slowed, not cut off. Downloads are not counted.
      - per: source
        unit: bytes
        leaky_bucket: {rate: 40Mbit/s, capacity: 500kB}
    bulkhead: {per: source, max_connections: 100}
    timeouts: {idle: 5min}

  # Plaintext HTTP, where each request counts, also on a kept-alive connection.
  - name: api
    protocol: http
    inbound: {port: 8080}
    limits:
      - per: source
        token_bucket: {rate: 100/s, capacity: 200}
      # On trial: `meshd status` shows what this would refuse, but it refuses nothing.
      - mode: shadow
        token_bucket: {rate: 5000/s}
    # Past what the workers can take, answer 503 at once and keep the rest fast.
    bulkhead: {max_requests: 500}

  # HTTP/3 is UDP. A flood from one network is dropped before it reaches a socket.
  - name: api-quic
    protocol: udp
    inbound: {port: 443}
    limits:
      - per: source
        prefix: {v4: 24, v6: 48}
        token_bucket: {rate: 20000/s}
