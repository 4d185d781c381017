package cluster

import (
	"fmt"
	"os"
)

// The state file holds a fleet's name and size. Without it, an agent that took over while the
// server was away would fall back to expected_hosts, whose default of 1 grants the whole limit.
// A torn file lacks its line end, and so does not read.
const stateFormat = "%q %d\n"

func loadSize(path, fleet string) (hosts int, ok bool) {
	data, err := os.ReadFile(path)
	if err != nil {
		return 0, false
	}
	var name string
	if _, err := fmt.Sscanf(string(data), stateFormat, &name, &hosts); err != nil {
		return 0, false
	}
	return hosts, string(data) == fmt.Sprintf(stateFormat, fleet, hosts) && plausibleSize(hosts)
}

func saveSize(path, fleet string, hosts int) error {
	if path == "" {
		return nil
	}
	return os.WriteFile(path, fmt.Appendf(nil, stateFormat, fleet, hosts), 0o600)
}

func removeSize(path string) {
	if path != "" {
		os.Remove(path) // one that stays behind is only a better guess than expected_hosts
	}
}
