package policy

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// foreignWords maps what other limiters and breakers call a thing to what it is called here.
var foreignWords = map[string]string{
	"burst":    "capacity",
	"size":     "capacity",
	"limit":    "threshold",
	"ingress":  "inbound",
	"egress":   "outbound",
	"allow":    "except",
	"code":     "status",
	"read":     "response",
	"ip":       "source",
	"client":   "source",
	"global":   "total",
	"dry-run":  "shadow",
	"deny":     "reject",
	"cooldown": "open_for",

	"circuit_breaker": "breaker",
	"rate_limit":      "limits",
}

// suggest returns the choice that word was probably meant to be, or nothing.
func suggest[T ~string](word string, choices []T) T {
	const longest = 32
	if len(word) > longest {
		return ""
	}
	word = strings.ToLower(word)
	var best T
	within := min(2, len(word)/2) + 1
	consider := func(spelling string, choice T) {
		if distance := levenshtein.ComputeDistance(word, spelling); distance < within {
			best, within = choice, distance
		}
	}
	for _, choice := range choices {
		consider(string(choice), choice)
	}
	for _, foreign := range slices.Sorted(maps.Keys(foreignWords)) {
		if choice := T(foreignWords[foreign]); slices.Contains(choices, choice) {
			consider(foreign, choice)
		}
	}
	return best
}

var hyphens = strings.NewReplacer("_", "-", " ", "-")

// oneOf accepts the choices in any letter case.
func oneOf[T ~string](choices []T) parser[T] {
	return func(text string) (T, error) {
		word := T(hyphens.Replace(strings.ToLower(text)))
		if slices.Contains(choices, word) {
			return word, nil
		}
		if guess := suggest(text, choices); guess != "" {
			return "", fmt.Errorf("is not %s; did you mean %s?", join(choices, "or"), guess)
		}
		return "", fmt.Errorf("is not known; write %s", join(choices, "or"))
	}
}

func parseBool(text string) (bool, error) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "1":
		return true, nil
	case "false", "no", "off", "0":
		return false, nil
	}
	return false, errors.New("is neither true nor false; write one of those")
}

func isOff(text string) bool {
	return strings.EqualFold(text, "off") || strings.EqualFold(text, "false")
}

// orOff also accepts the word off, as zero.
func orOff[T any](parse parser[T]) parser[T] {
	return func(text string) (result T, err error) {
		if isOff(text) {
			return result, nil
		}
		return parse(text)
	}
}

// parseName accepts what can stand in a log line, a metric's label and the kernel's tables.
func parseName(text string) (string, error) {
	switch {
	case text == "":
		return "", errors.New("is empty; write a name")
	case len(text) > MaxNameLength:
		return "", fmt.Errorf("is %d bytes long; shorten it to %d", len(text), MaxNameLength)
	case strings.ContainsFunc(text, unprintable):
		return "", errors.New("holds a character that cannot be printed; remove it")
	}
	return text, nil
}
