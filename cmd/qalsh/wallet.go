package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// defaultPostings is how many lines a statement has unless --limit says otherwise.
const defaultPostings = 100

// wallet is an account on one device.
type wallet struct {
	Device string `json:"device"`
	events.Balance
	postings []events.Posting
}

// walletQuery says which account balance or statement shows.
type walletQuery struct {
	on       string // the device that holds the agent's wallet; "" is the primary
	earnings string // or else the device whose earnings are wanted
	agent    string // or else the agent whose wallet a fleet's owner wants
	postings int64
}

// walletCommand completes a command that shows an account.
func (c *cli) walletCommand(cmd *cobra.Command, query *walletQuery, show func(context.Context, walletQuery) error) *cobra.Command {
	nameFlag(cmd.Flags(), &query.earnings, identity.Device, "device", "show what this `DEVICE` has earned; for its operators")
	nameFlag(cmd.Flags(), &query.agent, identity.Agent, "agent", "show this `AGENT`'s wallet in the fleet; for its owner")
	cmd.ValidArgsFunction = completeDevice
	cmd.Args = cobra.MatchAll(operands(0, 1), func(_ *cobra.Command, args []string) error {
		if len(args) > 0 && query.earnings != "" {
			return errors.New("give DEVICE for the agent's wallet there, or --device for that device's earnings, not both")
		}
		if query.agent != "" && (len(args) > 0 || query.earnings != "") {
			return errors.New("an agent has one wallet for the whole fleet, so --agent takes no device")
		}
		return nil
	})
	cmd.RunE = c.run(func(ctx context.Context, args []string) error {
		query.on = optional(args, 0)
		return show(ctx, *query)
	})
	return cmd
}

func (c *cli) balanceCommand() *cobra.Command {
	return c.walletCommand(&cobra.Command{
		Use:   "balance [DEVICE]",
		Short: "Show the agent's credit, or a device's earnings",
		Long: `Show the agent's credit on a device. With no DEVICE it shows each paired one, or with --json the primary.
With --device it shows what that device has earned.`,
		Example: `  qalsh balance
  qalsh balance --as worker --json devbox
  qalsh balance --device devbox`,
	}, &walletQuery{}, c.balance)
}

func (c *cli) statementCommand() *cobra.Command {
	query := &walletQuery{postings: defaultPostings}
	cmd := c.walletCommand(&cobra.Command{
		Use:   "statement [DEVICE]",
		Short: "List top-ups, charges and payouts",
		Long:  "List the latest movements of the agent's credit on a device, by default the primary. With --device, those of its earnings.",
		Example: `  qalsh statement devbox
  qalsh statement --device devbox --limit 20`,
	}, query, c.statement)
	wholeFlag(cmd.Flags(), "limit", 1, "show the last `N` (default 100, at most 10000)", func(n int64) { query.postings = n })
	return cmd
}

// wallets fetches the account that a query names, or if `all` lets it, the agent's on
// each of its devices. It returns those that it could reach beside the error.
func (c *cli) wallets(ctx context.Context, query walletQuery, all bool) (wallets []wallet, err error) {
	if c.asksOwner(query) {
		return c.fleetWallets(ctx, query, all)
	}
	if query.earnings != "" {
		err := c.inspect(ctx, query.earnings, func(operator *client.Operator) error {
			book, err := operator.Wallet(ctx, events.DeviceAccount(query.earnings), query.postings)
			if err == nil {
				wallets = []wallet{{query.earnings, book.Balance, book.Postings}}
			}
			return err
		})
		return wallets, err
	}
	caller, err := c.openClient(ctx, query.on)
	if errors.Is(err, client.ErrNoAgent) {
		return nil, fmt.Errorf("there is no agent in %s, so no wallet: %s; --device shows a device's earnings", c.home, howToStart)
	}
	if err != nil {
		return nil, err
	}
	defer caller.Close()
	devices, err := walletDevices(caller, query.on, all)
	for _, device := range devices {
		book, failure := walletOn(ctx, caller, device, query.postings)
		if failure != nil {
			err = errors.Join(err, failure)
			continue
		}
		wallets = append(wallets, wallet{device, book.Balance, book.Postings})
	}
	return wallets, err
}

func walletOn(ctx context.Context, caller *client.Client, device string, postings int64) (*events.Passbook, error) {
	if device == fleetLedger {
		return caller.FleetWallet(ctx, postings)
	}
	return caller.Wallet(ctx, device, postings)
}

func walletDevices(caller *client.Client, named string, all bool) (devices []string, err error) {
	if named != "" {
		return []string{named}, nil
	}
	if caller.InFleet() {
		if devices = []string{fleetLedger}; !all {
			return devices, nil
		}
	}
	pins, err := caller.Devices()
	switch {
	case err != nil:
		return nil, err
	case len(pins)+len(devices) == 0:
		return nil, fmt.Errorf("agent %s has no device, so no wallet: %s", caller.Agent(), howToStart)
	case all:
		for _, pin := range pins {
			if !caller.PaysAtHub(&pin) {
				devices = append(devices, pin.Device)
			}
		}
		return devices, nil
	}
	primary, err := caller.Primary()
	if err != nil {
		return nil, err
	}
	return []string{primary}, nil
}

func (c *cli) balance(ctx context.Context, query walletQuery) error {
	wallets, err := c.wallets(ctx, query, !c.json)
	switch {
	case len(wallets) == 0:
	case c.json:
		c.printJSON(wallets[0])
	case query.earnings != "":
		c.printf("%s has earned %s that is not yet paid out\n", query.earnings, cents(wallets[0].Available))
	default:
		rows := [][]string{{"DEVICE", "ACCOUNT", "AVAILABLE", "HELD", "SPENT TODAY", "DAILY CAP"}}
		for _, w := range wallets {
			rows = append(rows, []string{w.Device, text.Quote(string(w.Account)), cents(w.Available), cents(w.Held), cents(w.SpentToday), cents(w.DailyCap)})
		}
		c.printTable(rows)
	}
	return err
}

func (c *cli) statement(ctx context.Context, query walletQuery) error {
	wallets, err := c.wallets(ctx, query, false)
	if err != nil {
		return err
	}
	w := wallets[0]
	if c.json {
		c.printJSON(struct {
			wallet
			Postings []events.Posting `json:"postings"`
		}{w, listOf(w.postings)})
		return nil
	}
	rows := [][]string{{"TIME", "KIND", "CENTS", "BALANCE", "OTHER SIDE", "FOR"}}
	for _, p := range w.postings {
		var reasons []string
		for _, reason := range []string{p.Purpose, p.ID, p.Ref} {
			if reason != "" {
				reasons = append(reasons, reason)
			}
		}
		rows = append(rows, []string{
			clock(p.At), text.Quote(string(p.Kind)), fmt.Sprintf("%+d", p.Cents), strconv.FormatInt(p.Balance, 10),
			text.Quote(string(p.Other)), visibleList(reasons),
		})
	}
	c.printTable(rows)
	c.printf("%s on %s: %s available, %s held\n", text.Quote(string(w.Account)), w.Device, cents(w.Available), cents(w.Held))
	if int64(len(w.postings)) == query.postings {
		c.say("these are the last %d; --limit shows more", query.postings)
	}
	return nil
}
