package policy

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
)

const day = 24 * time.Hour

var (
	numberForm = regexp.MustCompile(`^[-+]?(?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?`)

	errComma = errors.New("has a comma, which could mean thousands or decimals; write 1000 or 1.5")
)

// cutNumber splits text after its leading number.
func cutNumber(text string) (n float64, rest string, ok bool) {
	digits := numberForm.FindString(text)
	n, err := strconv.ParseFloat(strings.ReplaceAll(digits, "_", ""), 64)
	return n, strings.TrimSpace(text[len(digits):]), err == nil
}

// unreadable says why text is not a quantity like the example.
func unreadable(text, what, example string) error {
	if _, rest, ok := cutNumber(text); ok && strings.HasPrefix(rest, ",") {
		return errComma
	}
	return fmt.Errorf("is not %s; write it like %s", what, example)
}

func formatNumber(n float64) string { return strconv.FormatFloat(n, 'f', -1, 64) }

var multipliers = map[string]float64{"": 1, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}

// whole accepts whole numbers from least to most.
func whole[T int | uint16 | uint64](least, most T) parser[T] {
	return func(text string) (T, error) {
		n, suffix, ok := cutNumber(text)
		if !ok || multipliers[suffix] == 0 {
			return 0, unreadable(text, "a whole number", fmt.Sprint(min(max(least, 10), most)))
		}
		n *= multipliers[suffix]
		if n < float64(least) || n > float64(most) {
			return 0, fmt.Errorf("is out of range; write a number from %d to %d", least, most)
		}
		const roundingError = 1e-6 // 1.1k is not quite 1100
		if math.Abs(n-math.Round(n)) > roundingError {
			return 0, fmt.Errorf("is not a whole number; write %.0f", math.Ceil(n))
		}
		return T(math.Round(n)), nil
	}
}

var timeUnits = func() map[string]time.Duration {
	units := map[string]time.Duration{}
	for unit, spellings := range map[time.Duration]string{
		time.Nanosecond:  "ns",
		time.Microsecond: "us µs μs usec microsecond microseconds",
		time.Millisecond: "ms msec msecs millis millisecond milliseconds",
		time.Second:      "s sec secs second seconds",
		time.Minute:      "m min mins minute minutes",
		time.Hour:        "h hr hrs hour hours",
		day:              "d day days",
	} {
		for spelling := range strings.FieldsSeq(spellings) {
			units[spelling] = unit
		}
	}
	return units
}()

// parseDuration reads sums such as 1m30s, with the units spelled in any usual way.
func parseDuration(text string) (time.Duration, error) {
	var total float64
	for rest, first := text, true; first || rest != ""; first = false {
		n, tail, ok := cutNumber(rest)
		if ok && first && tail == "" {
			if n <= 0 {
				return 0, nil // in any unit, and left to the range check
			}
			return 0, fmt.Errorf("has no unit; write %[1]vs or %[1]vms", n)
		}
		rest = strings.TrimLeftFunc(tail, unicode.IsLetter)
		word := tail[:len(tail)-len(rest)]
		if word == "M" {
			return 0, errors.New("could be minutes or months; write min or d")
		}
		unit := timeUnits[strings.ToLower(word)]
		if !ok || unit == 0 || n < 0 && !first {
			return 0, unreadable(text, "a duration", "500ms, 1.5s, 2min or 1h")
		}
		total += n * float64(unit)
		rest = strings.TrimSpace(rest)
	}
	const longest = 1 << 62
	return time.Duration(math.Round(min(max(total, -1), longest))), nil
}

// duration accepts durations from least to most.
func duration(least, most time.Duration) parser[time.Duration] {
	return func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		if err == nil && (d < least || d > most) {
			err = fmt.Errorf("is out of range; write a duration from %s to %s", formatDuration(least), formatDuration(most))
		}
		return d, err
	}
}

// formatDuration writes d as a config would.
func formatDuration(d time.Duration) string {
	switch {
	case d > day && d%day == 0:
		return fmt.Sprintf("%dd", d/day)
	case d >= time.Hour && d%time.Hour == 0:
		return fmt.Sprintf("%dh", d/time.Hour)
	case d >= time.Minute && d%time.Minute == 0:
		return fmt.Sprintf("%dmin", d/time.Minute)
	}
	return d.String()
}

// parseShare reads a percentage, as a number above 0 and up to 1.
func parseShare(text string) (float64, error) {
	n, rest, ok := cutNumber(text)
	switch {
	case !ok || rest != "" && rest != "%":
		return 0, unreadable(text, "a percentage", "50%")
	case n/100 <= 0 || n > 100:
		return 0, errors.New("is out of range; write more than 0% and at most 100%")
	case rest == "" && n <= 1:
		return 0, fmt.Errorf("has no unit; write %s or %s", formatShare(n), formatShare(n/100))
	case rest == "":
		return 0, fmt.Errorf("has no unit; write %s", formatShare(n/100))
	}
	return n / 100, nil
}

func formatShare(share float64) string { return fmt.Sprintf("%.6g%%", share*100) }

var sizePrefixes = map[string]float64{
	"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 1 << 10, "mi": 1 << 20, "gi": 1 << 30, "ti": 1 << 40,
}

// bytesIn returns the bytes in one of a unit such as MB, KiB or Mbit, or 0 if it is no such unit.
func bytesIn(unit string) float64 {
	unit = strings.ToLower(unit)
	for suffix, size := range map[string]float64{"b": 1, "byte": 1, "bytes": 1, "bit": 0.125, "bits": 0.125} {
		if prefix, ok := strings.CutSuffix(unit, suffix); ok {
			return sizePrefixes[prefix] * size
		}
	}
	return 0
}

// amount accepts from least to most of a limit's unit. Bytes are written as a size. The empty unit
// stands for one that could not be read, and accepts both forms.
func amount(unit Unit, least, most uint64) parser[uint64] {
	return func(text string) (uint64, error) {
		n, suffix, ok := cutNumber(text)
		size := bytesIn(suffix)
		switch {
		case size == 0 && unit != Bytes:
			return whole(least, most)(text)
		case unit != Bytes && unit != "":
			return 0, fmt.Errorf("is a size, but this limit counts %s; write a number, or set unit: bytes", unit)
		case ok && suffix == "" && n != 0:
			return 0, fmt.Errorf("has no unit; write %[1]sB or %[1]skB", formatNumber(n))
		case !ok || size == 0 && suffix != "":
			return 0, unreadable(text, "a size", "1500B, 64KiB or 1MB")
		}
		if n = math.Round(n * size); n < float64(least) || n > float64(most) {
			return 0, fmt.Errorf("is out of range; write a size from %s to %s", formatSize(float64(least)), formatSize(float64(most)))
		}
		return uint64(n), nil
	}
}

// formatSize writes a number of bytes exactly, in the largest unit that divides it.
func formatSize(bytes float64) string {
	for _, unit := range []string{"TB", "TiB", "GB", "GiB", "MB", "MiB", "kB", "KiB"} {
		if size := bytesIn(unit); bytes >= size && math.Mod(bytes, size) == 0 {
			return formatNumber(bytes/size) + unit
		}
	}
	return formatNumber(bytes) + "B"
}
