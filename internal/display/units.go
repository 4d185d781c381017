package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// number groups digits in threes.
func number[N int | uint64](n N) string {
	digits := fmt.Sprint(n)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

// Count writes a number and its noun, which is given in the plural and ends in s.
func Count[N int | uint64](n N, nouns string) string {
	if n == 1 {
		nouns = strings.TrimSuffix(nouns, "s")
	}
	return number(n) + " " + nouns
}

// span writes a duration to three significant digits, or from a minute on in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	twoUnits := func(major, minor time.Duration, majorName, minorName string) string {
		text := fmt.Sprint(int64(d/major), majorName)
		if rest := d % major / minor; rest > 0 {
			text += fmt.Sprint(int64(rest), minorName)
		}
		return text
	}
	switch {
	case d >= day:
		return twoUnits(day, time.Hour, "d", "h")
	case d >= time.Hour:
		return twoUnits(time.Hour, time.Minute, "h", "m")
	case d >= time.Minute:
		return twoUnits(time.Minute, time.Second, "m", "s")
	}
	step := time.Duration(1)
	for d/step >= 1000 {
		step *= 10
	}
	return max(d, 0).Round(step).String()
}

// age writes how long a state has lasted, or will.
func age(d time.Duration) string { return span(d.Round(time.Second)) }

// rate writes units a second, or an hour where that is too small to read.
func rate(perSecond float64) string {
	switch {
	case perSecond >= 100:
		return number(uint64(perSecond+0.5)) + "/s"
	case perSecond > 0 && perSecond < 0.1:
		return strconv.FormatFloat(perSecond*3600, 'g', 3, 64) + "/h"
	}
	return strconv.FormatFloat(perSecond, 'g', 3, 64) + "/s"
}

func percent(share float64) string {
	return strconv.FormatFloat(100*share, 'g', 3, 64) + "%"
}

// Some joins the first few items and counts the rest.
func Some(items []string, few int) string { return someOf(items, few, len(items)) }

// someOf is Some for the start of a longer list.
func someOf(items []string, few, total int) string {
	items = items[:min(few, len(items))]
	if total <= len(items) {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %s more", strings.Join(items, ", "), number(total-len(items)))
}
