package main

import (
	"cmp"
	"context"
	"errors"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// maxTokenBytes bounds a token on standard input, with room for the white space that pasting adds.
const maxTokenBytes = 16 << 10

func (c *cli) initAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "init-agent NAME",
		Short:   "Create an agent: a caller's keys and settings",
		Long:    "Create an agent's keys, and its settings in agents/NAME.yaml. The first agent in a home is the default for --as.",
		Example: "  qalsh init-agent worker",
		Args:    operands(1, 1),
		RunE:    c.run(func(_ context.Context, args []string) error { return c.initAgent(args[0]) }),
	}
}

func (c *cli) initAgent(name string) error {
	keys, err := client.InitAgent(c.home, name)
	if err != nil {
		return err
	}
	made := struct {
		Agent    string       `json:"agent"`
		ID       string       `json:"id"`
		Key      identity.Key `json:"key"`
		Settings string       `json:"settings"`
	}{name, keys.Sign.Fingerprint(), keys.Sign, client.SettingsPath(c.home, name)}
	c.report(made, "created agent %s (id %s); its settings are in %s", name, made.ID, made.Settings)
	c.say("next, run `qalsh invite DEVICE --agent %s` on a device, then `qalsh accept --as %[1]s TOKEN` here", name)
	return nil
}

func (c *cli) acceptCommand() *cobra.Command {
	var replace bool
	cmd := &cobra.Command{
		Use:   "accept TOKEN",
		Short: "Pair with a device or join a fleet, using a token",
		Long: `Pair with the device that made a token: each side pins the other's keys. Give - to read the token from standard
input, which keeps it out of the process list. In a home with no agent, the one that the token names is created.
A token from qalsh hub invite enrols the agent in a fleet, and one from qalsh rotate gives it new keys there.`,
		Example: `  qalsh accept --as worker qalsh1_...
  qalsh invite devbox --agent worker | ssh laptop qalsh accept -`,
		Args: operands(1, 1),
		RunE: c.run(func(ctx context.Context, args []string) error { return c.accept(ctx, args[0], replace) }),
	}
	cmd.Flags().BoolVar(&replace, "replace", false, "replace the pin of a device of that name whose keys have changed; with a fleet's token, enrol with new keys and leave any other fleet")
	return cmd
}

// readToken returns an argument, or for "-" what is on standard input.
func readToken(ctx context.Context, token string) (string, error) {
	if token != "-" {
		return token, nil
	}
	input, err := readInput(ctx, "-", maxTokenBytes, "give the token alone")
	return string(input), err
}

func (c *cli) accept(ctx context.Context, token string, replace bool) error {
	token, err := readToken(ctx, token)
	if err != nil {
		return err
	}
	if fleet.IsToken(token) {
		return c.enrolAgent(ctx, token, replace)
	}
	invite, err := identity.ParseInvite(token)
	if err != nil {
		return err
	}
	agent, err := c.agentFor("")
	if errors.Is(err, client.ErrNoAgent) {
		agent = invite.Agent
		if _, err = client.InitAgent(c.home, agent); err == nil {
			c.say("created agent %s in %s", agent, c.home)
		}
	}
	if err != nil {
		return err
	}
	caller, err := c.openAgent(agent)
	if err != nil {
		return err
	}
	defer caller.Close()
	pin, err := caller.Accept(ctx, token, replace)
	if err != nil {
		return err
	}
	paired := struct {
		Agent    string `json:"agent"`
		Device   string `json:"device"`
		ID       string `json:"id"`
		Address  string `json:"address"`
		KnownAs  string `json:"known_as"`
		Operator bool   `json:"operator"`
	}{agent, pin.Device, pin.Keys.Sign.Fingerprint(), pin.Address, pin.Agent, pin.Operator}
	c.report(paired, "%s is paired with %s (id %s) at %s, as %s %s",
		agent, pin.Device, paired.ID, text.Quote(pin.Address), roleOf(pin.Operator), pin.Agent)
	return nil
}

func roleOf(operator bool) string {
	if operator {
		return "operator"
	}
	return "agent"
}

func (c *cli) forgetCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "forget DEVICE",
		Short:             "Drop this agent's pin of a device",
		Long:              "Drop this agent's pin of a device. Its receipts stay, and the device admits the agent until qalsh revoke is run there.",
		Example:           "  qalsh forget --as worker devbox",
		Args:              operands(1, 1),
		ValidArgsFunction: completeDevice,
		RunE: c.runOnDevice(func(_ context.Context, caller *client.Client, args []string) error {
			if err := caller.Forget(args[0]); err != nil {
				return err
			}
			c.report(membership{Device: args[0], Agent: caller.Agent()}, "%s has forgotten %s", caller.Agent(), args[0])
			return nil
		}),
	}
}

// membership names an agent of a device, for --json.
type membership struct {
	Device string `json:"device"`
	Agent  string `json:"agent"`
}

func (c *cli) useCommand() *cobra.Command {
	var agent, primary string
	cmd := &cobra.Command{
		Use:   "use",
		Short: "Set or show the default agent and its primary device",
		Example: `  qalsh use
  qalsh use --agent worker --primary devbox`,
		Args: cobra.MatchAll(operands(0, 0), func(*cobra.Command, []string) error {
			if c.as != "" {
				return errors.New("use sets the default for --as: name the agent with --agent")
			}
			return nil
		}),
		RunE: c.run(func(ctx context.Context, _ []string) error { return c.use(ctx, agent, primary) }),
	}
	nameFlag(cmd.Flags(), &agent, identity.Agent, "agent", "make this `AGENT` the default for --as")
	nameFlag(cmd.Flags(), &primary, identity.Device, "primary", "make this `DEVICE` the one that the agent uses where none is named")
	return cmd
}

func (c *cli) use(ctx context.Context, agent, primary string) error {
	if err := c.ensureLocal(ctx, primary); err != nil {
		return err
	}
	if agent != "" || primary != "" {
		if err := client.Use(c.home, agent, primary); err != nil {
			return err
		}
	}
	caller, err := c.openAgent("")
	if err != nil {
		return err
	}
	defer caller.Close()
	if primary, err = caller.Primary(); err != nil && !errors.Is(err, client.ErrNoPrimary) {
		return err
	}
	c.report(struct {
		Agent   string `json:"agent"`
		Primary string `json:"primary"`
	}{caller.Agent(), primary}, "agent %s, primary device %s", caller.Agent(), cmp.Or(primary, "(none)"))
	return nil
}
