package policy

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
)

// parseRange reads "80" or "8000-8099", within bounds.
func parseRange(text, what string, least, most int) (first, last int, err error) {
	from, to, ranged := strings.Cut(text, "-")
	if !ranged {
		to = from
	}
	first, errFirst := strconv.Atoi(strings.TrimSpace(from))
	last, errLast := strconv.Atoi(strings.TrimSpace(to))
	switch {
	case errFirst != nil || errLast != nil:
		return 0, 0, fmt.Errorf("is not a %s; write a number, a range such as 500-504, or a list in brackets", what)
	case min(first, last) < least || max(first, last) > most:
		return 0, 0, fmt.Errorf("is out of range; write a %s from %d to %d", what, least, most)
	case first > last:
		return 0, 0, fmt.Errorf("runs backwards; write %d-%d", last, first)
	}
	return first, last, nil
}

func parsePorts(text string) (PortRange, error) {
	first, last, err := parseRange(text, "port", 1, math.MaxUint16)
	return PortRange{uint16(first), uint16(last)}, err
}

var brackets = strings.NewReplacer("[", "", "]", "")

// parsePrefix reads a prefix, or an address as the prefix of only itself.
func parsePrefix(text string) (netip.Prefix, error) {
	text = brackets.Replace(text)
	if strings.Contains(text, "%") {
		return netip.Prefix{}, errors.New("has a zone; remove it, and choose interfaces with the interfaces key")
	}
	if addr, err := netip.ParseAddr(text); err == nil {
		if addr = addr.Unmap(); addr.IsUnspecified() {
			return netip.Prefix{}, fmt.Errorf("is no host's address; for every address write %s/0", addr)
		}
		return netip.PrefixFrom(addr, addr.BitLen()), nil
	}
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return netip.Prefix{}, errors.New("is not an address or a prefix; write it like 10.0.0.7, 10.0.0.0/24 or 2001:db8::/32")
	}
	const mappedBits = 96
	if prefix = prefix.Masked(); prefix.Addr().Is4In6() {
		prefix = netip.PrefixFrom(prefix.Addr().Unmap(), prefix.Bits()-mappedBits)
	}
	return prefix, nil
}

// hostNameForm wants a letter in the last label, so that a mistyped address is not taken for a name.
var hostNameForm = regexp.MustCompile(`^(?:[a-z0-9_][a-z0-9_-]*\.)*[0-9_-]*[a-z][a-z0-9_-]*\.?$`)

func isHostName(text string) bool {
	const longestName, longestLabel = 253, 63
	for label := range strings.SplitSeq(text, ".") {
		if len(label) > longestLabel {
			return false
		}
	}
	return len(text) <= longestName && hostNameForm.MatchString(text)
}

func parseTarget(text string) (Target, error) {
	colon := strings.LastIndexByte(text, ':')
	switch {
	case strings.Contains(text, "://"):
		return Target{}, errors.New("is a URL; write only host:port")
	case colon < 0 || strings.HasSuffix(text, "]"):
		return Target{}, errors.New("has no port; write host:port")
	case strings.Count(text, ":") > 1 && !strings.HasPrefix(text, "["):
		return Target{}, errors.New(`is not one host:port; write IPv6 like "[2001:db8::7]:8080", and several as a list`)
	}
	host := strings.ToLower(strings.TrimSpace(text[:colon]))
	port, err := strconv.ParseUint(strings.TrimSpace(text[colon+1:]), 10, 16)
	switch {
	case err != nil || port == 0:
		return Target{}, errors.New("has no usable port; end it with one number from 1 to 65535")
	case host == "" || strings.Contains(host, "*"):
		return Target{}, fmt.Errorf(`names no host; list each name, or for any host write "0.0.0.0/0:%[1]d" and "[::/0]:%[1]d"`, port)
	}
	prefix, err := parsePrefix(host)
	switch {
	case err == nil:
		return Target{Prefix: prefix, Port: uint16(port)}, nil
	case isHostName(host):
		return Target{Host: host, Port: uint16(port)}, nil
	case strings.ContainsAny(host, "[/") || strings.Trim(host, "0123456789.") == "":
		return Target{}, err
	}
	return Target{}, errors.New("has no usable host; write an address, a prefix or a DNS name in ASCII")
}
