package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/text"
)

func (c *cli) hostsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "hosts",
		Short: "List the devices that this agent may use, with their menus",
		Example: `  qalsh hosts
  qalsh hosts --as worker --json`,
		Args: operands(0, 0),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			hosts, err := c.hosts(ctx)
			if err != nil {
				return err
			}
			if len(hosts) == 0 {
				c.say("no devices yet: %s", howToStart)
			}
			if c.json {
				c.printJSON(listOf(hosts))
				return nil
			}
			for i := range hosts {
				if i > 0 {
					c.printf("\n")
				}
				c.printHost(&hosts[i])
			}
			return nil
		}),
	}
}

func (c *cli) hosts(ctx context.Context) ([]client.Host, error) {
	caller, err := c.openClient(ctx, "")
	if errors.Is(err, client.ErrNoAgent) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer caller.Close()
	return caller.Hosts(ctx)
}

func (c *cli) printHost(host *client.Host) {
	facts := []string{host.Name, "offline", "id " + host.ID, text.Quote(host.Address)}
	if host.Online {
		facts[1] = "online"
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
