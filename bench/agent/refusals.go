package agent

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"

	"github.com/meshd/meshd/bench/sheet"
	"github.com/meshd/meshd/pkg/policy"
)

// measureRefusals times meshd check on files that are past a limit.
func measureRefusals(ctx context.Context, s *sheet.Sheet) error {
	const tinyRule = "- {name: a}\n"
	for _, c := range []struct{ name, config, says string }{
		{"one-rule-too-many", mixedRules(policy.MaxRules + 1).config, "4096"},
		{"4MiB-of-rules", "rules:\n" + strings.Repeat(tinyRule, policy.MaxFileSize/len(tinyRule)-1), "4096"},
		{"one-byte-too-many", "rules: []\n" + strings.Repeat("\n", policy.MaxFileSize-9), "4 MiB"},
		{"nested-aliases", nestedAliases(), "MiB"},
	} {
		name := "agent/refuse/" + c.name
		if !s.Wants(name) {
			continue
		}
		took, err := timeRefusal(ctx, s, c.config, c.says)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		s.Table("Refusing a file that is past the limits").Add(sheet.Figure{Name: name, Value: took, Unit: "ms"}.AtMost(1000))
	}
	return nil
}

func timeRefusal(ctx context.Context, s *sheet.Sheet, config, says string) (float64, error) {
	var h host
	defer h.close()
	if err := h.open(s, scenario{config: config}); err != nil {
		return 0, err
	}
	samples, err := sheet.Interleave(ctx, sheet.Pick(s, 3, 1), func() (float64, error) {
		took, err := check.take(ctx, &h)
		exit, ok := errors.AsType[*exec.ExitError](err)
		if !ok || exit.ExitCode() != 2 || !strings.Contains(strings.ReplaceAll(err.Error(), ",", ""), says) {
			return 0, fmt.Errorf("expected exit status 2 and a mention of %s, and got %.300s", says, fmt.Sprint(err))
		}
		return took, nil
	})
	if err != nil {
		return 0, err
	}
	return sheet.Median(samples[0]), nil
}

// nestedAliases returns a few lines that stand for a billion values.
func nestedAliases() string {
	config := "x-0: &a0 [80]\n"
	for level := range 9 {
		config += fmt.Sprintf("x-%d: &a%[1]d [%s]\n", level+1, strings.Repeat(fmt.Sprintf("*a%d, ", level), 10))
	}
	return config + "rules: [{name: a, inbound: {port: *a9}}]"
}
