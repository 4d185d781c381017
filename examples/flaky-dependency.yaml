# yaml-language-server: $schema=../deploy/meshd.schema.json
# Keep a slow or dead dependency from taking its callers with it. Run this on the callers' host.

rules:
  # A service that the page can do without.
  - name: suggestions
    protocol: http
    outbound:
      to: ["10.0.1.0/28:8080", "[2001:db8::7]:8080"] # each endpoint has a breaker of its own
    # Set these a little above the p99 that `meshd status` shows.
    timeouts: {connect: 1s, response: 2s}
    # If it hangs, it can hold no more than 50 of the callers' threads.
    bulkhead: {max_requests: 50}
    breaker:
      failure_rate: 50% # of at least 20 calls in 10s
      consecutive_failures: 5 # for quiet hours, when there are fewer
      slow_call: 800ms # it also opens when half of the calls take longer
      open_for: 5s
      max_open_for: 1min # the wait doubles after each failed probe
      success_threshold: 3
    # What callers get when the breaker is open, the bulkhead is full or a call times out.
    fallback:
      status: 200
      headers: {Content-Type: application/json, Cache-Control: no-store}
      body: '{"items":[]}'

  # A vendor behind TLS. A call is a connection here, and callers see ECONNREFUSED while it is open.
  - name: payments
    outbound: {to: "api.payments.example:443"}
    timeouts: {connect: 2s, response: 5s} # response covers the start of the TLS handshake
    breaker: {consecutive_failures: 3, open_for: 10s}
