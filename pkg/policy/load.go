package policy

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"github.com/spf13/viper"
)

// Load reads the config at path. Flags, which may be nil, override MESHD_* variables, which override
// the file. A config that is bad or cannot be read gives Errors.
func Load(path string, flags *pflag.FlagSet) (*Policy, error) {
	data, err := readFile(path)
	if err != nil {
		return nil, asErrors(path, err)
	}
	c := newConfig(path)
	if err := c.bind(flags); err != nil {
		return nil, err
	}
	return c.policy(data)
}

// Parse reads a config from data alone. A name ending in .json or .toml selects that format, and any
// other YAML. A bad config gives Errors.
func Parse(name string, data []byte) (*Policy, error) {
	return newConfig(name).policy(data)
}

// Locate returns where the daemon that was given path and flags keeps its pins and its socket. It
// does its best with a file that is bad or missing, since that must not keep anyone from the daemon.
func Locate(path string, flags *pflag.FlagSet) (pinDir, controlSocket string) {
	c := newConfig(path)
	if data, err := readFile(path); err == nil {
		_ = c.read(data) // what cannot be read leaves the overrides and defaults
	}
	_ = c.bind(flags)
	return c.locations(c.root())
}

func readFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, MaxFileSize+1))
}

// asErrors describes a failure of the file as a whole.
func asErrors(name string, err error) Errors {
	failure := Error{Message: err.Error()}
	if unread, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Message = fmt.Sprintf("cannot be read: %v; name a readable config file with -c", unread.Err)
	}
	errors.As(err, &failure)
	failure.Source = name
	return Errors{failure}
}

// config is one load. Viper lays flags and variables over the file, which it decodes with a codec.
type config struct {
	name   string
	viper  *viper.Viper
	flags  *pflag.FlagSet
	codec  codec
	report report
}

func newConfig(name string) *config {
	c := &config{name: name}
	c.viper = viper.NewWithOptions(viper.WithDecoderRegistry(&c.codec))
	c.viper.SetConfigType(format(name))
	return c
}

// codec gives viper nodes in place of plain values. Viper's own codecs would lose lines, the letter
// case of header names, and keys that differ only in case.
type codec struct {
	format string
	tree   node
}

// Decoder implements viper.DecoderRegistry.
func (c *codec) Decoder(format string) (viper.Decoder, error) {
	c.format = format
	return c, nil
}

// Decode implements viper.Decoder.
func (c *codec) Decode(data []byte, into map[string]any) error {
	tree, err := parseTree(c.format, data)
	if err != nil {
		return err
	}
	c.tree = tree
	for _, key := range settings {
		n := &c.tree
		for part := range strings.SplitSeq(key, ".") {
			n = n.child(part)
		}
		into[key] = n
	}
	return nil
}

func (c *config) read(data []byte) error {
	if len(data) > MaxFileSize {
		return Error{Message: fmt.Sprintf("is larger than %d MiB; shorten it", MaxFileSize>>20)}
	}
	return c.viper.ReadConfig(bytes.NewReader(data))
}

func (c *config) root() *value {
	return &value{node: &c.codec.tree, report: &c.report, source: c.name}
}

func (c *config) policy(data []byte) (*Policy, error) {
	if err := c.read(data); err != nil {
		return nil, asErrors(c.name, err)
	}
	root := c.root()
	if root.kind != list && root.kind != scalar && len(root.children) == 0 {
		return nil, Errors{{Source: c.name, Message: "is empty; to guard nothing, write rules: []"}}
	}
	var p *Policy
	if root.section(policyKeys) {
		p = c.readSettings(root)
		p.Rules = readRules(root.need("rules", "[]"), p.Cluster != nil)
	}
	found := c.report.errors
	if len(found) == 0 {
		return p, nil
	}
	slices.SortStableFunc(found, func(a, b Error) int { return cmp.Compare(a.Line, b.Line) })
	if c.report.full() {
		found = append(found, Error{Source: c.name, Message: "there may be more errors; mend these first"})
	}
	return nil, found
}
