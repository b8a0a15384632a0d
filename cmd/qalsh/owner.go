package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// ownsFleet reports whether a command acts as the fleet's owner: the key is in this home, and --as names nobody else.
func (c *cli) ownsFleet() bool {
	if c.as != "" {
		return false
	}
	_, err := fleet.LoadMembership(c.home, identity.Owner, fleet.OwnerName)
	return !errors.Is(err, fleet.ErrNoFleet)
}

// owner opens the owner's key once, so that all of a command's calls share a connection. It lasts until the process exits.
func (c *cli) owner() (*client.Owner, error) {
	c.owning.Do(func() {
		if c.as != "" {
			c.ownerErr = errors.New("this is for the fleet's owner, and takes no --as")
			return
		}
		c.theOwner, c.ownerErr = client.OpenOwner(c.home)
	})
	return c.theOwner, c.ownerErr
}

// runAsOwner adapts a command that needs the owner's key.
func (c *cli) runAsOwner(do func(ctx context.Context, owner *client.Owner, args []string) error) func(*cobra.Command, []string) error {
	return c.run(func(ctx context.Context, args []string) error {
		owner, err := c.owner()
		if err != nil {
			return err
		}
		return do(ctx, owner, args)
	})
}

func tokenTTLFlag(flags *pflag.FlagSet, terms *fleet.Terms) {
	terms.TTL = identity.DefaultInviteTTL
	flags.Func("ttl", "the `TIME` for which the token works, such as 15m or 7d (default 24h)", func(value string) error {
		ttl, err := parseTTL(value)
		terms.TTL = ttl.Duration()
		return err
	})
}

func (c *cli) hubInviteCommand() *cobra.Command {
	var (
		terms         = fleet.Terms{Role: identity.Device, Uses: 1}
		device, agent string
		many          bool
		credit        int64
	)
	cmd := &cobra.Command{
		Use:   "invite --device NAME | --devices --uses N | --agent NAME",
		Short: "Print a token that enrols devices, or an agent",
		Long: `Print a token for qalsh init-device --hub, or for qalsh accept. Whoever holds it can use it, so send it privately.
A token for the name of a device that is enrolled replaces that device. Run this where the owner's key is kept.`,
		Example: `  qalsh hub invite --device web1 --label role=web
  qalsh hub invite --devices --uses 200 --ttl 1h --label role=web
  qalsh hub invite --agent worker --credit 5000`,
	}
	flags := cmd.Flags()
	cmd.Args = cobra.MatchAll(operands(0, 0), func(*cobra.Command, []string) error {
		if terms.Name = device; agent != "" {
			terms.Role, terms.Name = identity.Agent, agent
		}
		switch {
		case many == (terms.Name != "") || device != "" && agent != "":
			return errors.New("give exactly one of --device NAME, --devices and --agent NAME")
		case many != flags.Changed("uses"):
			return errors.New("--devices and --uses N go together")
		case agent == "" && flags.Changed("credit"):
			return errors.New("only an agent has --credit")
		case agent != "" && len(terms.Labels) > 0:
			return errors.New("only a device has a --label")
		}
		return fleet.CheckLabels(terms.Labels)
	})
	cmd.RunE = c.runAsOwner(func(ctx context.Context, owner *client.Owner, _ []string) error {
		token, err := owner.Invite(ctx, terms)
		if err != nil {
			return err
		}
		if c.printFleetToken(token); credit == 0 {
			return nil
		}
		book, err := owner.Topup(ctx, events.Transfer{Agent: agent, Cents: credit})
		if err != nil {
			return fmt.Errorf("the token is good, but its credit may be missing (see `qalsh balance --agent %s`): %w", agent, err)
		}
		c.say("%s has %s available, daily cap %s", agent, cents(book.Available), cents(book.DailyCap))
		return nil
	})
	nameFlag(flags, &device, identity.Device, "device", "enrol one device, under this `NAME`")
	flags.BoolVar(&many, "devices", false, "enrol many devices, each of which names itself")
	wholeFlag(flags, "uses", 1, "with --devices, enrol at most `N`", func(n int64) { terms.Uses = n })
	nameFlag(flags, &agent, identity.Agent, "agent", "enrol an agent, under this `NAME`")
	flags.StringSliceVar(&terms.Labels, "label", nil, "fix a device's labels to these `KEY=VALUE` (default: it chooses its own)")
	wholeFlag(flags, "credit", 0, "top the agent up by this many `CENTS` now", func(n int64) { credit = n })
	tokenTTLFlag(flags, &terms)
	return cmd
}

func (c *cli) printFleetToken(token *fleet.Token) {
	terms := &token.Delegation.Body
	c.report(struct {
		Token   string        `json:"token"`
		Role    identity.Role `json:"role"`
		Name    string        `json:"name,omitempty"`
		Labels  []string      `json:"labels"`
		Uses    int64         `json:"uses"`
		URLs    []string      `json:"urls"`
		Expires events.Time   `json:"expires"`
	}{token.Text(), terms.Role, terms.Name, listOf(terms.Labels), terms.Uses, token.Hub.Relay.URLs, terms.Expires}, "%s", token.Text())
	who, next := "agent "+terms.Name, "accept TOKEN"
	switch {
	case terms.Name == "":
		who, next = "up to "+counted(terms.Uses, "device"), "init-device NAME --hub TOKEN"
	case terms.Role == identity.Device:
		who, next = "device "+terms.Name, "init-device "+terms.Name+" --hub TOKEN"
	}
	if len(terms.Labels) > 0 {
		who += " (" + strings.Join(terms.Labels, ",") + ")"
	}
	c.say("this token enrols %s at %s, until %s: run `qalsh %s` there", who, visibleList(token.Hub.Relay.URLs), clock(terms.Expires), next)
	if terms.Role == identity.Device && len(terms.Labels) == 0 {
		c.say("it fixes no --label, so its holder chooses the labels, and with them which selectors reach it")
	}
}

// defaultGrant is how long a grant lasts unless --until says otherwise.
const defaultGrant = 30 * day

const day = 24 * time.Hour

func (c *cli) grantCommand() *cobra.Command {
	var until time.Time
	cmd := &cobra.Command{
		Use:   "grant AGENT SELECTOR",
		Short: "Let an agent call some of the fleet's devices",
		Long: `Let an agent call the devices that are named (web1,web2), those with all of some labels (@role=web,zone=eu), or @all.
It replaces a grant with the same selector, so --until now ends one. Each device's own policy still decides what runs.`,
		Example: `  qalsh grant worker @role=web
  qalsh grant oncall db1,db2 --until 12h`,
		Args: operands(2, 2),
		RunE: c.runAsOwner(func(ctx context.Context, owner *client.Owner, args []string) error {
			return c.grant(ctx, owner, args[0], fleet.Selector(args[1]), until)
		}),
	}
	cmd.Flags().Func("until", "the `TIME` at which it ends: RFC 3339, a date (00:00 UTC), a length such as 12h or 90d, or now (default 30d)", func(value string) (err error) {
		until, err = parseUntil(value, time.Now())
		return err
	})
	return cmd
}

// longestGrant keeps a slip of the finger from making a grant that never ends.
const longestGrant = 10 * 366 * day

func parseUntil(value string, now time.Time) (time.Time, error) {
	if value == "now" {
		return now, nil
	}
	until, err := time.Parse(time.RFC3339, value)
	if err != nil {
		until, err = time.Parse(time.DateOnly, value)
	}
	if err != nil {
		var length time.Duration
		length, err = parseLength(value, longestGrant)
		until = now.Add(length)
	}
	if err != nil || !until.After(now) || until.Sub(now) > longestGrant {
		return until, errors.New("use a time within the next ten years: RFC 3339, a date as YYYY-MM-DD, or a length such as 12h or 90d")
	}
	return until, nil
}

func (c *cli) grant(ctx context.Context, owner *client.Owner, agent string, devices fleet.Selector, until time.Time) error {
	byDefault := until.IsZero()
	if byDefault {
		until = time.Now().Add(defaultGrant)
	}
	grant := fleet.Grant{Devices: devices, Until: events.Time(until.UnixMicro())}
	if err := owner.Grant(ctx, agent, grant); err != nil {
		return err
	}
	c.report(struct {
		Agent string `json:"agent"`
		fleet.Grant
	}{agent, grant}, "%s may call %s until %s", agent, devices, clock(grant.Until))
	if byDefault {
		c.say("that is 30 days, the default; --until sets another time")
	}
	return nil
}

func (c *cli) rotateCommand() *cobra.Command {
	var terms fleet.Terms
	cmd := &cobra.Command{
		Use:   "rotate AGENT",
		Short: "Retire an agent's keys, and print a token for its new ones",
		Long: `Retire an agent's keys on the whole fleet at once, and print a token. When the agent accepts it, it gets new keys,
and keeps its name, grants, balance and receipts.`,
		Example: "  qalsh rotate worker | ssh laptop qalsh accept -",
		Args:    operands(1, 1),
		RunE: c.runAsOwner(func(ctx context.Context, owner *client.Owner, args []string) error {
			terms.Name = args[0]
			token, err := owner.Rotate(ctx, terms)
			if err == nil {
				c.printFleetToken(token)
				c.say("the old keys of %s are retired; a device that is offline learns that before it serves again", terms.Name)
			}
			return err
		}),
	}
	tokenTTLFlag(cmd.Flags(), &terms)
	return cmd
}

// addRevokeAll gives revoke its form for a whole fleet.
func (c *cli) addRevokeAll(revoke *cobra.Command) *cobra.Command {
	all := revoke.Flags().Bool("all", false, "as the fleet's owner, revoke AGENT on every device")
	revoke.Use, revoke.Short = "revoke DEVICE AGENT | --all AGENT", "Shut an agent out of a device, or of a fleet"
	revoke.Example += "\n  qalsh revoke --all worker"
	checkOne, revokeOne := revoke.Args, revoke.RunE
	revoke.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return operands(1, 1)(cmd, args)
		}
		return checkOne(cmd, args)
	}
	revoke.RunE = func(cmd *cobra.Command, args []string) error {
		if *all {
			return c.runAsOwner(c.revokeAll)(cmd, args)
		}
		return revokeOne(cmd, args)
	}
	return revoke
}

func (c *cli) revokeAll(ctx context.Context, owner *client.Owner, args []string) error {
	if err := owner.Revoke(ctx, args[0]); err != nil {
		return err
	}
	c.report(membership{Device: string(fleet.All), Agent: args[0]}, "%s is revoked on the whole fleet", args[0])
	c.say("a device that is offline learns that before it serves again; the agent's credit stays in the ledger")
	return nil
}
