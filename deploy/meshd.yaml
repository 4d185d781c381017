# yaml-language-server: $schema=/usr/share/meshd/meshd.schema.json
#
# meshd touches only the traffic that a rule names, so this file limits nothing.
# After an edit:   meshd check && systemctl reload meshd
# Every key:       /usr/share/doc/meshd/config.md
# Whole examples:  /usr/share/meshd/examples

rules: []

# To begin, put this in place of the line above. In shadow mode a rule only counts what it would
# refuse: watch `meshd status`, and delete the mode line when the numbers look right.
#
# rules:
#   - name: web
#     mode: shadow
#     inbound: {port: [80, 443]}
#     limits:
#       - {per: source, token_bucket: {rate: 50/s, capacity: 200}}
