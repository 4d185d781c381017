settings = { interfaces = ["eth0", "veth*"], metrics = { listen = "127.0.0.1:9000" } }

rules = [
  {
    name     = "dns"
    protocol = "udp"
    inbound  = { port = 53, except = ["10.0.0.0/24"] }
    limits   = [{ per = "source", token_bucket = { rate = "100/s", capacity = 200 } }]
  },
  {
    name     = "suggestions"
    protocol = "http"
    outbound = { to = ["10.0.1.0/28:8080", "[2001:db8::7]:8080"] }
    timeouts = { response = "2s" }
    breaker  = { failure_rate = "50%" }
    fallback = { status = 200, headers = { Content-Type = "text/plain" }, body = "it's \"$HOME\": no\n# näh\n" }
  },
]
