package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"path"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Where things are unless the config says otherwise.
const (
	DefaultPath          = "/etc/meshd/meshd.yaml"
	DefaultPinDir        = "/sys/fs/bpf/meshd"
	DefaultControlSocket = "/run/meshd/meshd.sock"

	defaultMetricsListen = "127.0.0.1:9464"
	defaultClusterName   = "default"
)

const (
	maxInterfaceName = 15
	maxSocketPath    = 107
	maxPath          = 4095
	maxExpectedHosts = 1_000_000
)

var (
	policyKeys  = []string{"rules", "interfaces", "xdp", "pin_dir", "control_socket", "metrics", "watch", "cluster"}
	metricsKeys = []string{"listen"}
	clusterKeys = []string{"url", "name", "expected_hosts"}
)

// readSettings reads everything but the rules.
func (c *config) readSettings(root *value) *Policy {
	metrics := root.get("metrics")
	metrics.section(metricsKeys)
	p := &Policy{
		Interfaces:    readList(c.setting(root, "interfaces"), parseInterface),
		XDP:           read(c.setting(root, "xdp"), parseBool, false),
		MetricsListen: read(c.setting(metrics, "metrics.listen"), orOff(parseListen), defaultMetricsListen),
		Watch:         read(c.setting(root, "watch"), parseBool, false),
		Cluster:       c.readCluster(root.get("cluster")),
	}
	p.PinDir, p.ControlSocket = c.locations(root)
	return p
}

func (c *config) locations(root *value) (pinDir, controlSocket string) {
	return readPath(c.setting(root, "pin_dir"), maxPath, DefaultPinDir),
		readPath(c.setting(root, "control_socket"), maxSocketPath, DefaultControlSocket)
}

// readPath wants an absolute path in a file, which commands read from any directory.
func readPath(v *value, longest int, otherwise string) string {
	inFile := v.parent != nil
	return read(v, func(text string) (string, error) {
		switch {
		case text == "" || strings.ContainsFunc(text, unprintable) || inFile && !path.IsAbs(text):
			return "", fmt.Errorf("is not an absolute path; write it like %s", otherwise)
		case len(text) > longest:
			return "", fmt.Errorf("is %d bytes long; shorten it to %d", len(text), longest)
		}
		return path.Clean(text), nil
	}, otherwise)
}

func parseInterface(text string) (string, error) {
	if _, err := path.Match(text, ""); err != nil {
		return "", errors.New(`is not a pattern; write it like "veth*" or "eth[0-3]"`)
	}
	if text == "" || strings.ContainsAny(text, " ,/:") || strings.ContainsFunc(text, unprintable) ||
		len(text) > maxInterfaceName && !strings.ContainsAny(text, "*?[") {
		return "", fmt.Errorf("cannot name an interface; write a list like [eth0, lo], with at most %d bytes to a name", maxInterfaceName)
	}
	return text, nil
}

func parseListen(text string) (string, error) {
	if text == "" {
		return "", nil
	}
	host, port, errSplit := net.SplitHostPort(text)
	_, errPort := strconv.ParseUint(port, 10, 16)
	_, errAddr := netip.ParseAddr(host)
	if errSplit != nil || errPort != nil || strings.ContainsFunc(host, unprintable) ||
		errAddr != nil && host != "" && !isHostName(strings.ToLower(host)) {
		return "", fmt.Errorf("is not host:port; write it like %s, or off", defaultMetricsListen)
	}
	return text, nil
}

func (c *config) readCluster(v *value) *Cluster {
	v.secret = true
	v.section(clusterKeys)
	server := c.setting(v, "cluster.url")
	if !v.given() && !v.failed && !server.given() {
		return nil
	}
	cluster := &Cluster{
		Name:          read(c.setting(v, "cluster.name"), parseName, defaultClusterName),
		ExpectedHosts: read(c.setting(v, "cluster.expected_hosts"), whole(1, maxExpectedHosts), 1),
	}
	text, ok := server.raw()
	cluster.URL = strings.TrimSpace(text)
	switch {
	case !server.given() && !server.failed:
		server.errorf("is missing; add url: redis://host:6379/0, or set %s", variableName("cluster.url"))
	case ok && !isServerURL(cluster.URL):
		// Neither the URL nor its parser's complaint may be repeated.
		server.errorf("is not a server's URL; write redis://host:6379/0 or rediss://, with any symbols in a password percent-encoded")
	}
	return cluster
}

// isServerURL also refuses a URL whose password, cut short by a symbol, would be taken for a host
// or an option and then be logged as one.
func isServerURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Fragment != "" || strings.Contains(u.Path+u.RawQuery, "@") || u.Hostname() == "" && u.Scheme != "unix" {
		return false
	}
	_, err = redis.ParseURL(text)
	return err == nil
}
