package policy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The rates that the data plane's arithmetic holds exactly, in units a second.
const (
	slowestRate     = 1.0 / (24 * 60 * 60)
	fastestRate     = 1e9
	slowestByteRate = 1.0 / (60 * 60)
	fastestByteRate = 400e9 / 8
)

// rateForm splits what follows a rate's number into what is counted and the period: "req/s",
// "per minute", or the "ps" of "Mbps".
var rateForm = regexp.MustCompile(`(?i)^([a-z\s]*?)\s*(?:(?:/|\bper\s)\s*(.+)|ps)$`)

var rateNouns = map[string]Unit{
	"r": Requests, "req": Requests, "reqs": Requests, "request": Requests, "requests": Requests,
	"c": Connections, "conn": Connections, "conns": Connections, "connection": Connections, "connections": Connections,
	"p": Packets, "pkt": Packets, "pkts": Packets, "packet": Packets, "packets": Packets,
}

// rateOf accepts rates of a limit's unit, or of any unit if that is empty.
func rateOf(unit Unit) parser[Rate] {
	return func(text string) (Rate, error) {
		rate, counted, err := parseRate(text, unit)
		switch {
		case err != nil:
			return Rate{}, err
		case unit == Bytes && counted == "":
			return Rate{}, errors.New("has no size unit; write it like 10MB/s or 80Mbit/s")
		case unit != "" && counted != "" && counted != unit:
			return Rate{}, fmt.Errorf("is a rate of %[1]s, but this limit counts %[2]s; set unit: %[1]s, or write a rate of %[2]s", counted, unit)
		}
		least, most, bounds := slowestRate, fastestRate, "1/24h to 1000000000/s"
		if counted == Bytes {
			least, most, bounds = slowestByteRate, fastestByteRate, "1B/h to 400Gbit/s"
		}
		if n := rate.PerSecond(); exceeds(least, n) || exceeds(n, most) {
			return Rate{}, fmt.Errorf("is out of range; write a rate from %s", bounds)
		}
		return rate, nil
	}
}

// exceeds reports whether a is more than b by more than a rounding error.
func exceeds(a, b float64) bool { return a > b*(1+1e-12) }

// parseRate also returns the unit that the text names, if it names one.
func parseRate(text string, unit Unit) (Rate, Unit, error) {
	example := "100/s, 5/min or 20/10s"
	if unit == Bytes {
		example = "10MB/s or 80Mbit/s"
	}
	n, rest, ok := cutNumber(text)
	parts := rateForm.FindStringSubmatch(rest)
	switch {
	case ok && rest == "" && unit != Bytes:
		return Rate{}, "", fmt.Errorf("has no period; write %[1]v/s or %[1]v/min", n)
	case !ok || parts == nil:
		return Rate{}, "", unreadable(text, "a rate", example)
	}
	noun, per := parts[1], parts[2]
	if prefix, lower := strings.CutSuffix(noun, "b"); lower && bytesIn(noun) > 0 {
		if per != "" {
			return Rate{}, "", fmt.Errorf("could be bits or bytes; write %[1]sbit or %[1]sB", strings.ToUpper(prefix))
		}
		noun += "it" // as in Mbps
	}
	scale, counted := scaleOf(noun)
	if scale == 0 {
		return Rate{}, "", unreadable(text, "a rate", example)
	}
	period, err := parsePeriod(per)
	return Rate{Count: n * scale, Period: period}, counted, err
}

// scaleOf reads what stands between a rate's number and its period: MB, k, req or kreq, say.
func scaleOf(noun string) (float64, Unit) {
	if size := bytesIn(noun); size > 0 {
		return size, Bytes
	}
	for prefix, scale := range multipliers {
		rest, ok := strings.CutPrefix(noun, prefix)
		if unit, known := rateNouns[strings.ToLower(strings.TrimSpace(rest))]; ok && (known || rest == "") {
			return scale, unit
		}
	}
	return 0, ""
}

func parsePeriod(text string) (time.Duration, error) {
	if text == "" {
		return time.Second, nil
	}
	if _, _, counted := cutNumber(text); !counted {
		text = "1" + text
	}
	period, err := parseDuration(text)
	if err != nil || period <= 0 || period > longestRefill {
		return 0, errors.New("has no usable period; end it like /s, /min, /h, /day or /10s")
	}
	return period, nil
}
