package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/fleet"
)

// operateAsOwner gives orders to one of the fleet's devices, through the hub.
func (c *cli) operateAsOwner(ctx context.Context, name string, use func(*client.Operator) error) error {
	owner, err := c.owner()
	if err != nil {
		return err
	}
	operator, err := owner.Operator(ctx, name)
	if err != nil {
		return err
	}
	return errors.Join(use(operator), operator.Close())
}

// operableNow is operable, and for a fleet's owner also the devices that are online.
func (c *cli) operableNow(ctx context.Context, named string) ([]string, error) {
	names, none := c.operable(named)
	if named != "" || !c.ownsFleet() {
		return names, none
	}
	hosts, err := c.fleetHosts(ctx, fleet.All)
	if err != nil {
		return nil, err
	}
	for _, host := range hosts {
		if host.Online || host.Problem != "" {
			names = append(names, host.Name)
		}
	}
	if len(names) == 0 {
		return nil, errors.New("none of the fleet's devices is online: `qalsh hosts` lists them")
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func (c *cli) fleetHosts(ctx context.Context, devices fleet.Selector) ([]client.Host, error) {
	owner, err := c.owner()
	if err != nil {
		return nil, err
	}
	return owner.Hosts(ctx, devices)
}

// fleetAgent is what `agents` says of one name in the roll.
type fleetAgent struct {
	membership
	State  string        `json:"state"`
	ID     string        `json:"id,omitempty"`
	Grants []fleet.Grant `json:"grants"`
}

func (c *cli) listFleetAgents(ctx context.Context) error {
	owner, err := c.owner()
	if err != nil {
		return err
	}
	roll, err := owner.Roll(ctx)
	if err != nil {
		return err
	}
	var agents []fleetAgent
	rows := [][]string{{"AGENT", "STATE", "ID", "GRANTS"}}
	for _, agent := range roll.Agents {
		listed := fleetAgent{membership: membership{fleetLedger, agent.Name}, State: "revoked", Grants: []fleet.Grant{}}
		if !agent.Keys.Sign.IsZero() {
			listed.State, listed.ID = "enrolled", agent.Keys.Sign.Fingerprint()
		} else if !agent.Token.IsZero() {
			listed.State = "invited"
		}
		var grants []string
		for _, grant := range agent.Grants {
			if grant.Until >= events.Now() {
				listed.Grants, grants = append(listed.Grants, grant), append(grants, fmt.Sprintf("%s until %s", grant.Devices, clock(grant.Until)))
			}
		}
		agents, rows = append(agents, listed), append(rows, []string{agent.Name, listed.State, listed.ID, strings.Join(grants, "; ")})
	}
	switch {
	case c.json:
		c.printJSON(listOf(agents))
	case len(agents) == 0:
		c.say("the fleet has no agents yet: `qalsh hub invite --agent NAME` invites one")
	default:
		c.printTable(rows)
	}
	return nil
}
