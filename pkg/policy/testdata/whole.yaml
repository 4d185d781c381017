interfaces: [eth0, lo, "veth*"]
xdp: true
pin_dir: /sys/fs/bpf/other
control_socket: /run/other.sock
metrics: {listen: ":9000"}
watch: true
cluster: {url: "rediss://:hunter2@redis.internal:6379/1", name: prod, expected_hosts: 3}

rules:
  - name: dns
    protocol: udp
    inbound: {port: [53, "5300-5399"], address: 192.0.2.1, from: 10.0.0.0/8, except: [10.0.0.0/24]}
    limits:
      - {per: connection, action: reject, max_keys: 1000, token_bucket: {rate: 100/s, capacity: 200, queue: 10}}
      - {unit: bytes, scope: cluster, token_bucket: {rate: 80Mbit/s, capacity: 1MB}}

  - name: shop
    protocol: http
    inbound: {port: 8080}
    limits:
      - only: {method: post, path: /Login}
        per: source
        prefix: {v4: 24, v6: 56}
        sliding_window: {window: 1m, threshold: 5, buckets: 12}
      - {mode: shadow, token_bucket: {rate: 2000/s}}

  - name: suggestions
    protocol: http
    outbound: {to: ["10.0.1.0/28:8080", "[2001:db8::7]:8080"]}
    timeouts: {response: 2s, idle: 1min}
    breaker:
      failure_rate: 25%
      consecutive_failures: 7
      failure_count: 30
      slow_call: 1s
      slow_rate: 80%
      minimum_calls: 10
      window: 20s
      open_for: 2s
      max_open_for: 30s
      success_threshold: 3
      action: drop
      failure_statuses: [429, "502-504"]
    fallback: {status: 200, headers: {Content-Type: application/json, X-ID: [a, b]}, body: '{"items":[]}'}

  - name: orders-db
    protocol: request-reply
    mode: shadow
    outbound: {to: "db.internal:5432"}
    limits:
      - leaky_bucket: {rate: 500/10s, capacity: 100}
    bulkhead: {max_connections: 20, max_requests: 10, per: destination}
    timeouts: {connect: 1s}
