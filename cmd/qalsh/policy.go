package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/stages/policy"
)

const (
	// maxSuggestBytes bounds the refusals that a draft is made from. The latest are kept.
	maxSuggestBytes = 32 << 20
	// transcriptBytes is about what a transcript takes apart from its texts.
	transcriptBytes = 1 << 10
)

func (c *cli) policyCommand() *cobra.Command {
	var strict bool
	check := &cobra.Command{
		Use:   "check FILE",
		Short: "Validate a policy, and report risky rules",
		Long: `Load a policy file, or the policy of the device with that name, as a daemon would. Report each rule that amounts
to any command or that cannot work. Exits 1 if it does not load, or with --strict if there is any finding.`,
		Example: `  qalsh policy check web.yaml
  qalsh policy check --strict devbox`,
		Args: operands(1, 1),
		RunE: c.run(func(ctx context.Context, args []string) error { return c.checkPolicy(ctx, args[0], strict) }),
	}
	check.Flags().BoolVar(&strict, "strict", false, "fail on findings too")

	suggest := &cobra.Command{
		Use:               "suggest DEVICE",
		Short:             "Draft narrow rules from the log's refusals",
		Long:              "Print a draft of rules that would admit what the device has refused. None is applied: callers wrote those requests, so read each one.",
		Example:           "  qalsh policy suggest devbox",
		Args:              operands(1, 1),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			return c.inspect(ctx, args[0], func(operator *client.Operator) error { return c.suggestRules(ctx, operator) })
		}),
	}

	var options device.InitOptions
	preset := &cobra.Command{
		Use:   "preset DEVICE NAME",
		Short: "Replace a device's policy with a preset",
		Long: "Replace a device's policy with a preset, from the next request on. The former one is kept.\nThe presets are " +
			strings.Join(policy.Presets(), ", ") + ".",
		Example: `  qalsh policy preset local diagnose
  qalsh policy preset local workspace --workdir .`,
		Args:              operands(2, 2),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			options.Preset = args[1]
			return c.setPreset(ctx, args[0], options)
		}),
	}
	presetFlags(preset.Flags(), &options)

	schema := &cobra.Command{
		Use:     "schema",
		Short:   "Print the policy's JSON Schema, for editors",
		Example: "  qalsh policy schema > policy.schema.json",
		Args:    operands(0, 0),
		RunE: c.runAnywhere(func(context.Context, []string) error {
			c.printf("%s\n", strings.TrimSpace(string(policy.Schema())))
			return nil
		}),
	}
	return group(&cobra.Command{
		Use:   "policy",
		Short: "Check, explain and write a device's policy",
		Long:  "Work on a device's policy: devices/NAME.yaml in the home. An edit holds from the next request.",
		Example: `  qalsh policy check devbox
  qalsh policy explain devbox 'systemctl restart nginx'`,
	}, check, c.explainCommand(), suggest, preset, schema)
}

// loadPolicy reads a file, or if there is none of that name, a device's policy.
func (c *cli) loadPolicy(ctx context.Context, name string) (*policy.Version, error) {
	if info, err := os.Stat(name); err != nil || info.IsDir() {
		if err := c.ensureLocal(ctx, name); err != nil {
			return nil, err
		}
		if c.home.Has(identity.Device, name) {
			return device.LoadPolicy(c.home, name), nil
		}
	}
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	owner := strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	return policy.Watch([]string{path}, device.PolicyHost(c.home, owner)).Current(), nil
}

func (c *cli) checkPolicy(ctx context.Context, name string, strict bool) error {
	version, err := c.loadPolicy(ctx, name)
	if err != nil {
		return err
	}
	if version.Err != nil {
		return c.checkFailed(exitCheckFailed, version.Err)
	}
	findings := version.Policy.Check()
	passes := !strict || len(findings) == 0
	if !c.json {
		for _, finding := range findings {
			c.printf("%s:%d: %s: %s\n", version.Path, finding.Line, text.Visible(finding.Rule), text.Visible(finding.Message))
		}
	}
	c.report(struct {
		OK       bool             `json:"ok"`
		Path     string           `json:"path"`
		Hash     events.Hash      `json:"policy_sha256"`
		Findings []policy.Finding `json:"findings"`
	}{passes, version.Path, version.Hash, listOf(findings)}, "%s loads, with %s", version.Path, counted(int64(len(findings)), "finding"))
	if !passes {
		return exitStatus(exitCheckFailed)
	}
	return nil
}

func (c *cli) suggestRules(ctx context.Context, operator *client.Operator) error {
	var (
		refused []events.Transcript
		size    int
	)
	weigh := func(t *events.Transcript) int {
		return transcriptBytes + t.Action.Weight() + len(t.Refusal.Message) + len(t.Stdout) + len(t.Stderr)
	}
	err := operator.Audit(ctx, false, func(row *events.Row) error {
		if row.Transcript.Refusal != nil {
			refused, size = append(refused, row.Transcript), size+weigh(&row.Transcript)
		}
		for size > maxSuggestBytes {
			refused, size = refused[1:], size-weigh(&refused[0])
		}
		return nil
	})
	if err != nil {
		return err
	}
	var current *policy.Policy // an operator elsewhere cannot read it
	if c.home.Has(identity.Device, operator.Device()) {
		current = device.LoadPolicy(c.home, operator.Device()).Policy
	}
	draft := policy.Suggest(refused, current)
	c.report(struct {
		Device string `json:"device"`
		Draft  string `json:"draft"`
	}{operator.Device(), draft}, "%s", strings.TrimSuffix(draft, "\n"))
	return nil
}

func (c *cli) setPreset(ctx context.Context, name string, options device.InitOptions) error {
	if options.Preset == "" { // which would stand for the default one
		return fmt.Errorf("name a preset: %s", strings.Join(policy.Presets(), ", "))
	}
	if err := c.ensureLocal(ctx, name); err != nil {
		return err
	}
	backup, err := device.SetPreset(c.home, name, options)
	if err != nil {
		return err
	}
	path := device.LoadPolicy(c.home, name).Path
	c.report(struct {
		Device string `json:"device"`
		Preset string `json:"preset"`
		Policy string `json:"policy"`
		Backup string `json:"backup,omitempty"`
	}{name, options.Preset, path, backup}, "%s now has the %s preset, in %s", name, options.Preset, path)
	if backup != "" {
		c.say("the former policy is kept as %s", backup)
	}
	return nil
}
