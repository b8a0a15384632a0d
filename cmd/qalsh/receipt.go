package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
)

func (c *cli) receiptCommand() *cobra.Command {
	var offline bool
	var device string
	cmd := &cobra.Command{
		Use:   "receipt ID",
		Short: "Print a stored receipt as JSON",
		Long: `Print the receipt of a request. Without --as, each agent in the home is searched, the default one first. With --json it is one line.
Its device is asked for the anchors that have covered it since. If that fails, it is printed as it was stored.`,
		Example: `  qalsh exec --id first local uptime
  qalsh receipt first > first.json`,
		Args: cobra.MatchAll(operands(1, 1), func(_ *cobra.Command, args []string) error { return events.CheckID(args[0]) }),
		RunE: c.run(func(ctx context.Context, args []string) error {
			stored, err := c.findReceipt(ctx, device, args[0], offline)
			if err != nil {
				return err
			}
			c.warnOfAnchors(stored.Result)
			if err := c.checkCosigners(stored.Result.Anchor); err != nil {
				return c.checkFailed(exitCheckFailed, err)
			}
			file := bytes.NewBuffer(stored.JSON())
			if !c.json {
				oneLine := file.Bytes()
				file = new(bytes.Buffer)
				err = json.Indent(file, oneLine, "", "  ")
			}
			c.printf("%s\n", file)
			return err
		}),
	}
	cmd.Flags().BoolVar(&offline, "offline", false, "do not ask the device for later anchors")
	nameFlag(cmd.Flags(), &device, identity.Device, "device", "of a request that went to several, the receipt from this `DEVICE` (default: the latest)")
	return cmd
}

// updated returns a receipt with any later anchors, or says why it is the stored one.
func (c *cli) updated(ctx context.Context, caller *client.Client, stored *client.Receipt) *client.Receipt {
	fresh, err := caller.UpdateReceipt(ctx, stored)
	if err != nil {
		c.say("this is the receipt as it was stored, without any later anchors: %v", err)
		return stored
	}
	return fresh
}

func (c *cli) findReceipt(ctx context.Context, device, id string, offline bool) (*client.Receipt, error) {
	agents, err := c.agentsInOrder()
	if err != nil {
		return nil, err
	}
	for _, agent := range agents {
		caller, err := c.openAgent(agent)
		if err != nil {
			return nil, err
		}
		stored, err := caller.ReceiptFrom(device, id)
		if err == nil && !offline {
			stored = c.updated(ctx, caller, stored)
		}
		caller.Close()
		if !errors.Is(err, client.ErrNotFound) {
			return stored, err
		}
	}
	return nil, fmt.Errorf("no receipt for %s is stored in %s: `qalsh audit` lists those that are, and `qalsh job wait DEVICE %[1]s` fetches one", id, c.home)
}

// agentsInOrder is the agent that --as names, or else all in the home, the default one first.
func (c *cli) agentsInOrder() ([]string, error) {
	first, err := c.agentFor("")
	switch {
	case errors.Is(err, client.ErrNoAgent):
		return nil, nil
	case err != nil || c.as != "":
		return []string{first}, err
	}
	agents, err := c.home.Names(identity.Agent)
	return append([]string{first}, slices.DeleteFunc(agents, func(agent string) bool { return agent == first })...), err
}
