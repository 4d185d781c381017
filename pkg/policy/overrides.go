package policy

import (
	"fmt"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/pflag"
)

// settings are the keys that a variable, or a flag if there is one, can override.
var settings = []string{
	"interfaces", "xdp", "pin_dir", "control_socket", "metrics.listen", "watch",
	"cluster.url", "cluster.name", "cluster.expected_hosts",
}

// AddFlags adds the flags that override a config's settings.
func AddFlags(flags *pflag.FlagSet) {
	flags.StringSlice("interfaces", nil, "`names` or patterns of the interfaces to attach to (default: all that have an address)")
	flags.Bool("xdp", false, "drop in the driver where it can; attaching may reset a NIC")
	flags.String("pin-dir", DefaultPinDir, "`directory` on a bpffs that holds the data plane")
	flags.String("control-socket", DefaultControlSocket, "`path` of the daemon's control socket")
	flags.String("metrics-listen", defaultMetricsListen, "`address` for /metrics, /healthz and /readyz, or off")
	flags.Bool("watch", false, "reload when the config file changes")
}

func flagName(key string) string { return strings.NewReplacer(".", "-", "_", "-").Replace(key) }

func variableName(key string) string {
	return "MESHD_" + strings.ToUpper(strings.ReplaceAll(key, ".", "_"))
}

// bind lays the environment and the flags over the file. An empty variable counts as unset, except
// where empty is a value.
func (c *config) bind(flags *pflag.FlagSet) error {
	c.flags = flags
	c.viper.AllowEmptyEnv(true)
	for _, key := range settings {
		if name := variableName(key); os.Getenv(name) != "" || key == "metrics.listen" {
			if err := c.viper.BindEnv(key, name); err != nil {
				return fmt.Errorf("binding %s: %w", name, err)
			}
		}
		if flag := c.changedFlag(key); flag != nil {
			if err := c.viper.BindPFlag(key, flag); err != nil {
				return fmt.Errorf("binding --%s: %w", flag.Name, err)
			}
		}
	}
	return nil
}

func (c *config) changedFlag(key string) *pflag.Flag {
	if c.flags == nil || !c.flags.Changed(flagName(key)) {
		return nil
	}
	return c.flags.Lookup(flagName(key))
}

// setting returns what holds for one of the settings, whose place in the file is in section.
func (c *config) setting(section *value, key string) *value {
	override := &value{node: &node{kind: scalar}, report: &c.report, source: variableName(key)}
	if flag := c.changedFlag(key); flag != nil {
		override.source = "--" + flag.Name
	}
	switch winner := c.viper.Get(key).(type) {
	case nil, *node:
		return section.get(key[strings.LastIndexByte(key, '.')+1:])
	case []string:
		override.text = strings.Join(winner, ",")
	default:
		override.text = fmt.Sprint(winner)
	}
	if key == "interfaces" {
		override.kind = list
		for name := range strings.FieldsFuncSeq(override.text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
			override.children = append(override.children, node{kind: scalar, text: name})
		}
	}
	return override
}
