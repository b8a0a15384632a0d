package main

import (
	"cmp"
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"qalsh/cmd/qalsh/device"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/policy"
)

func (c *cli) explainCommand() *cobra.Command {
	var (
		action events.Action
		caller string
	)
	cmd := &cobra.Command{
		Use:   "explain DEVICE LINE",
		Short: "Give the verdict and the rule for a command",
		Long: `Judge a shell line by the policy of a device in this home, and run nothing. Several words are judged as an argv.
--as or --caller gives the caller's name on the device; the default is this home's agent, if it is paired, and
otherwise a caller that no rule names. Exits 0 if the command is admitted, and 126 if it is refused.`,
		Example: `  qalsh policy explain local 'uptime && df -h'
  qalsh policy explain devbox --as worker -- journalctl -u nginx.service`,
		Args:              operands(2, unlimited),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			if len(args) == 2 {
				action.Line = args[1]
			} else {
				action.Argv = args[1:]
			}
			return c.explain(ctx, args[0], cmp.Or(caller, c.as), &action)
		}),
	}
	nameFlag(cmd.Flags(), &caller, identity.Agent, "caller", "judge it for the agent with this `NAME` on the device")
	cmd.Flags().BoolVar(&action.Async, "async", false, "judge it as a job")
	timeoutFlag(cmd.Flags(), &action.Timeout)
	return cmd
}

// explanation is what only a device's own policy file can add to a quote.
type explanation struct {
	terms
	Caller    string `json:"caller"`
	MaxOutput int64  `json:"max_output_bytes,omitempty"`
	OnCap     string `json:"on_output_cap,omitempty"`
}

func (c *cli) explain(ctx context.Context, name, caller string, action *events.Action) error {
	if err := c.ensureLocal(ctx, name); err != nil {
		return err
	}
	if !c.home.Has(identity.Device, name) && len(c.agentsPairedWith(name)) > 0 {
		return fmt.Errorf("the policy of %s is not in this home: ask the device with `qalsh quote --line %[1]s LINE`", name)
	}
	version := device.LoadPolicy(c.home, name)
	if version.Err != nil {
		return version.Err
	}
	explained := explanation{Caller: cmp.Or(caller, c.nameOn(name))}
	if explained.Caller == "" && !version.Policy.AdmitsCaller("") {
		return fmt.Errorf("%s admits only its allowed_callers: name one with --as", name)
	}
	verdict, refusal := judge(version.Policy, explained.Caller, action)
	if refusal != nil {
		explained.terms = refusedFor(refusal)
	} else {
		explained.terms = admittedAt(verdict.Price, verdict.Rules, verdict.Manual)
		explained.MaxOutput, explained.OnCap = verdict.MaxOutput, "kill"
		if verdict.Truncate {
			explained.OnCap = "truncate"
		}
	}
	if explained.Device = name; c.json {
		c.printJSON(explained)
		return explained.exit()
	}
	rows := explained.rows()
	if explained.Admitted {
		rows = append(rows, []string{"output cap", fmt.Sprintf("%d bytes a stream, then %s", explained.MaxOutput, explained.OnCap)})
	}
	c.printTable(append(rows, []string{"caller", cmp.Or(explained.Caller, "one that no rule names")}))
	return explained.exit()
}

// nameOn is the name by which a device knows this home's agent, or "".
func (c *cli) nameOn(name string) string {
	agent, err := c.agentFor(name)
	if err != nil {
		return ""
	}
	pin, err := c.home.Pin(agent, name)
	if err != nil {
		return ""
	}
	return pin.Agent
}

// judge takes an action through the stages that depend on the policy alone.
func judge(p *policy.Policy, caller string, action *events.Action) (*policy.Verdict, *events.Refusal) {
	script, refusal := p.Scan(action)
	if refusal != nil {
		return nil, refusal
	}
	verdict, refusal := p.Judge(policy.Ask{Caller: caller, Action: action, Script: script, Dir: p.Workdir, RealPath: p.OfflineRealPath()})
	if refusal != nil {
		return nil, refusal
	}
	if quoted, most := verdict.Price.Quoted(), p.CostCeiling(caller); quoted > most {
		return nil, events.Refuse(events.StageQuote, events.CodeOverMaxCost, "it could cost %d cents, above the max_cost_cents of %d", quoted, most)
	}
	return verdict, nil
}
