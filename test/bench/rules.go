package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"qalsh/events"
	"qalsh/stages/policy"
)

// rules times the scan and whitelist stages against 1,000 rules of mixed kinds.
// They all name one program, so that no index by program can do the work alone.
func (b *bench) rules() error {
	var strict, loose, deny strings.Builder
	for i := range 400 {
		fmt.Fprintf(&strict, "  - {argv: [systemctl, status, app%d], flags: {-n: \"*\"}}\n", i)
		fmt.Fprintf(&loose, "  - \"systemctl show app%d *\"\n", i)
	}
	for i := range 200 {
		fmt.Fprintf(&deny, "  - \"*secret%d*\"\n", i)
	}
	text := "allowed_commands:\n" + strict.String() + "allow_commands:\n" + loose.String() + "deny_commands:\n" + deny.String()
	rules, err := policy.Parse(filepath.Join(b.dir, "rules.yaml"), []byte(text), policy.Host{})
	if err != nil {
		return err
	}
	for _, c := range []struct {
		name     string
		action   events.Action
		admitted bool
	}{
		{"an argv", events.Action{Argv: []string{"systemctl", "status", "app399", "-n", "20"}}, true},
		{"a line", events.Action{Line: "systemctl show app399 --property MainPID"}, true},
		{"a refusal", events.Action{Argv: []string{"systemctl", "restart", "app399"}}, false},
	} {
		times, err := b.medians(10_000, func() error {
			script, refusal := rules.Scan(&c.action)
			if refusal == nil {
				_, refusal = rules.Judge(policy.Ask{Caller: "agent", Action: &c.action, Script: script, Dir: rules.Workdir})
			}
			if (refusal == nil) != c.admitted {
				return errors.New("wrong verdict for " + c.action.String())
			}
			return nil
		})
		if err != nil {
			return err
		}
		printRow("Judging "+c.name+" against 1,000 rules", fmt.Sprintf("%.1f µs", times[0].Seconds()*1e6), "", "")
	}
	return nil
}
