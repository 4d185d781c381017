package policy

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// String gives "53" or "8000-8099".
func (r PortRange) String() string { return formatRange(int(r.First), int(r.Last)) }

// String gives "503" or "500-599".
func (r StatusRange) String() string { return formatRange(r.First, r.Last) }

func formatRange(first, last int) string {
	if first == last {
		return strconv.Itoa(first)
	}
	return fmt.Sprintf("%d-%d", first, last)
}

// String gives the target as a config would: "db:5432", "10.0.1.0/28:8080" or "[2001:db8::7]:8080".
func (t Target) String() string {
	host := t.Host
	if host == "" {
		host = formatPrefix(t.Prefix)
	}
	return net.JoinHostPort(host, strconv.Itoa(int(t.Port)))
}

func formatPrefix(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

// formatPeriod gives what follows the slash of a rate: "s" or "10s".
func (r Rate) formatPeriod() string {
	period := formatDuration(r.Period)
	if unit := strings.TrimPrefix(period, "1"); timeUnits[unit] != 0 {
		return unit
	}
	return period
}

// listed joins some alternatives, and only counts those past the first few.
func listed[T any](items []T, format func(T) string) string {
	const most = 6
	var words []string
	for _, item := range items[:min(len(items), most)] {
		words = append(words, format(item))
	}
	if len(items) > most {
		words = append(words, fmt.Sprintf("%d more", len(items)-most))
	}
	return join(words, "or")
}

// counted gives "1 request", "5 requests" or "1MB".
func counted(n float64, unit Unit) string {
	if unit == Bytes {
		return formatSize(n)
	}
	return plural(n, strings.TrimSuffix(string(unit), "s"))
}

func plural[T int | float64](n T, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return formatNumber(float64(n)) + " " + noun
}
