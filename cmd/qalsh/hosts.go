package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/text"
)

func (c *cli) hostsCommand() *cobra.Command {
	var menus bool
	cmd := &cobra.Command{
		Use:   "hosts [SELECTOR]",
		Short: "List the devices that this agent may use, with their menus",
		Long: `List the devices that this agent may use, or those of them that a list or a label selector chooses. The hub says which of a
fleet's are online; they are asked for their menus if they are few. In the owner's home it lists the whole fleet.`,
		Example: `  qalsh hosts
  qalsh hosts --as worker --json
  qalsh hosts @role=web --menus`,
		Args: operands(0, 1),
		RunE: c.run(func(ctx context.Context, args []string) error {
			hosts, err := c.hosts(ctx, fleet.Selector(cmp.Or(optional(args, 0), string(fleet.All))), menus)
			if err != nil {
				return err
			}
			if len(hosts) == 0 && len(args) > 0 {
				return fmt.Errorf("no device matches %s: `qalsh hosts` lists them all", args[0])
			}
			if c.json {
				c.printJSON(listOf(hosts))
				return nil
			}
			for i := range hosts {
				if i > 0 && (hosts[i-1].Menu != nil || hosts[i].Menu != nil) {
					c.printf("\n")
				}
				c.printHost(&hosts[i])
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&menus, "menus", false, "ask every online device for its menu, however many there are")
	return cmd
}

// hosts lists the agent's devices, and for an owner the rest of the fleet. If there are none at all it says what to do.
func (c *cli) hosts(ctx context.Context, devices fleet.Selector, menus bool) (hosts []client.Host, err error) {
	next := howToStart
	caller, err := c.openClient(ctx, "")
	if err == nil {
		defer caller.Close()
		if hosts, err = caller.HostsOf(ctx, devices, menus); caller.InFleet() {
			next = "the fleet's owner gives an agent some with `qalsh grant`"
		}
	}
	if err != nil && !errors.Is(err, client.ErrNoAgent) {
		return nil, err
	}
	if c.ownsFleet() {
		all, err := c.fleetHosts(ctx, devices)
		if err != nil && len(hosts) == 0 {
			return nil, err
		} else if err != nil {
			c.say("the fleet's devices are left out: %v", err)
		}
		hosts, next = append(hosts, all...), "enrol one with `qalsh hub invite --device NAME`"
		slices.SortStableFunc(hosts, func(a, b client.Host) int { return strings.Compare(a.Name, b.Name) })
		hosts = slices.CompactFunc(hosts, func(a, b client.Host) bool { return a.Name == b.Name && a.ID == b.ID })
	}
	if len(hosts) == 0 && devices == fleet.All {
		c.say("no devices yet: %s", next)
	}
	return hosts, nil
}

func (c *cli) printHost(host *client.Host) {
	facts := []string{host.Name, "offline", "id " + host.ID, text.Quote(host.Address)}
	if host.Online {
		facts[1] = "online"
	}
	if len(host.Labels) > 0 {
		facts = append(facts, text.Visible(strings.Join(host.Labels, ",")))
	}
	if host.Primary {
		facts = append(facts, "primary")
	}
	c.printf("%s\n", strings.Join(facts, "  "))
	if host.Problem != "" {
		c.printf("  %s\n", text.Visible(host.Problem))
	}
	if host.Menu != nil {
		c.printMenu(host.Menu)
	}
}

func (c *cli) printMenu(menu *events.Menu) {
	var rows [][]string
	for _, fact := range [][]string{
		{"  known as", roleOf(menu.Operator) + " " + text.Quote(menu.Agent)},
		{"  closed", text.Visible(menu.Closed)},
		{"  shell", text.Visible(menu.Shell)},
		{"  workdir", text.Visible(menu.Workdir)},
		{"  tools", visibleList(menu.Tools)},
		{"  variables", visibleList(menu.Variables)},
		{"  read", visibleList(menu.Read)},
		{"  write", visibleList(menu.Write)},
		{"  denied", visibleList(menu.Denied)},
	} {
		if fact[1] != "" {
			rows = append(rows, fact)
		}
	}
	if len(menu.Read)+len(menu.Write) > 0 {
		rows = append(rows, []string{"  file price", priceText(menu.FileCents, 0)})
	}
	for _, item := range menu.Commands {
		offer, remarks := text.Visible(item.Usage), text.Visible(item.Description)
		if item.Manual {
			remarks = strings.TrimSpace(remarks + " (needs approval)")
		}
		if remarks != "" {
			offer += "  # " + remarks
		}
		rows = append(rows, []string{"  " + priceText(item.Cents, item.PerSecond), offer})
	}
	c.printTable(rows)
}
