package main

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

func (c *cli) inviteCommand() *cobra.Command {
	var order events.InviteOrder
	cmd := &cobra.Command{
		Use:   "invite DEVICE --agent NAME",
		Short: "Print a token that pairs one agent with a device",
		Long:  "Print a token for qalsh accept. It works once, and whoever holds it can use it, so send it privately.",
		Example: `  qalsh invite devbox --agent worker --credit 5000
  qalsh invite devbox --agent oncall --operator --ttl 1h --address devbox.example.com:8830`,
		Args: cobra.MatchAll(operands(1, 1), func(*cobra.Command, []string) error {
			if order.Agent == "" {
				return errors.New("--agent must give the name that the device will know the agent by")
			}
			return nil
		}),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			return c.operate(ctx, args[0], func(operator *client.Operator) error { return c.invite(ctx, operator, order) })
		}),
	}
	flags := cmd.Flags()
	nameFlag(flags, &order.Agent, identity.Agent, "agent", "the agent's `NAME` on this device")
	wholeFlag(flags, "credit", 0, "give the agent this many `CENTS` when it accepts", func(n int64) { order.Credit = n })
	flags.BoolVar(&order.Operator, "operator", false, "let the agent approve, invite, revoke, top up and audit")
	flags.StringVar(&order.Address, "address", "", "the `HOST:PORT` that the agent will dial (default: the one that the device advertises)")
	flags.Func("ttl", "the `TIME` for which the token works, such as 15m or 7d (default 24h)", func(value string) (err error) {
		order.TTL, err = parseTTL(value)
		return err
	})
	return cmd
}

func (c *cli) invite(ctx context.Context, operator *client.Operator, order events.InviteOrder) error {
	token, err := operator.Invite(ctx, order)
	if err != nil {
		return err
	}
	invite, err := identity.ParseInvite(token)
	if err != nil {
		return err
	}
	expires := events.Time(time.Unix(invite.Expires, 0).UnixMicro())
	c.report(struct {
		Token string `json:"token"`
		membership
		Operator bool        `json:"operator"`
		Address  string      `json:"address"`
		Expires  events.Time `json:"expires"`
	}{token, membership{invite.Device, invite.Agent}, invite.Operator, invite.Address, expires}, "%s", token)
	c.say("this token pairs %s %s with %s at %s; it works once, and expires at %s",
		roleOf(invite.Operator), invite.Agent, invite.Device, text.Quote(invite.Address), clock(expires))
	host, _, _ := net.SplitHostPort(invite.Address)
	switch {
	case invite.Address == identity.SocketAddress:
		c.say("that is the device's own socket, so only an agent in its home can use the token")
	case host == "localhost" || net.ParseIP(host).IsLoopback():
		c.say("that is a loopback address, so only this machine can use the token; for another, serve with --listen HOST:PORT and invite again")
	}
	return nil
}

func (c *cli) revokeCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "revoke DEVICE AGENT",
		Short:   "Shut an agent out of a device",
		Long:    "Withdraw an agent's pin and its unused invites, and stop what it has running or parked. Its credit stays in the ledger.",
		Example: "  qalsh revoke devbox worker",
		Args: cobra.MatchAll(operands(2, 2), func(_ *cobra.Command, args []string) error {
			return identity.CheckName(identity.Agent, args[1])
		}),
		ValidArgsFunction: completeDevice,
		RunE: c.run(func(ctx context.Context, args []string) error {
			return c.operate(ctx, args[0], func(operator *client.Operator) error {
				if err := operator.Revoke(ctx, args[1]); err != nil {
					return err
				}
				c.report(membership{Device: args[0], Agent: args[1]}, "%s is revoked on %s", args[1], args[0])
				return nil
			})
		}),
	}
}

func (c *cli) agentsCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "agents [DEVICE]",
		Short:             "List a device's agents and unused invites",
		Long:              "List a device's agents and unused invites. With no DEVICE it covers all that this home can operate, or for a fleet's owner, the fleet's agents.",
		Example:           "  qalsh agents devbox",
		Args:              operands(0, 1),
		ValidArgsFunction: completeDevice,
		RunE:              c.run(func(ctx context.Context, args []string) error { return c.listAgents(ctx, optional(args, 0)) }),
	}
}

// listedAgent is a member of a device, or an invite to become one.
type listedAgent struct {
	membership
	Operator bool        `json:"operator"`
	State    string      `json:"state"`
	ID       string      `json:"id,omitempty"`
	Expires  events.Time `json:"expires,omitzero"`
	By       string      `json:"invited_by"`
}

func listAgent(device string, member events.Member) listedAgent {
	listed := listedAgent{membership: membership{device, member.Name}, Operator: member.Operator, Expires: member.Expires, By: member.By}
	switch {
	case !member.Keys.Sign.IsZero():
		listed.State, listed.ID = "paired", member.Keys.Sign.Fingerprint()
	case member.Expires > events.Now():
		listed.State = "invited"
	default:
		listed.State = "expired"
	}
	return listed
}

func (c *cli) listAgents(ctx context.Context, named string) error {
	if named == "" && c.ownsFleet() {
		return c.listFleetAgents(ctx)
	}
	names, err := c.operable(named)
	if err != nil {
		return err
	}
	var agents []listedAgent
	err = c.inspectEach(ctx, names, func(operator *client.Operator) error {
		members, err := operator.Members(ctx)
		for _, member := range members {
			agents = append(agents, listAgent(operator.Device(), member))
		}
		return err
	})
	switch {
	case err != nil && len(agents) == 0:
	case c.json:
		c.printJSON(listOf(agents))
	case len(agents) == 0:
		c.say("no agents yet: `qalsh invite %s --agent NAME` invites one", names[0])
	default:
		rows := [][]string{{"DEVICE", "AGENT", "ROLE", "STATE", "INVITED BY", "ID OR EXPIRY"}}
		for _, agent := range agents {
			detail := agent.ID
			if detail == "" {
				detail = clock(agent.Expires)
			}
			rows = append(rows, []string{agent.Device, text.Quote(agent.Agent), roleOf(agent.Operator), agent.State, text.Visible(agent.By), detail})
		}
		c.printTable(rows)
	}
	return err
}
