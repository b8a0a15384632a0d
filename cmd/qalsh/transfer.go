package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"qalsh/bus/client"
	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

func transferFlags(flags *pflag.FlagSet, device *string, transfer *events.Transfer) {
	nameFlag(flags, device, identity.Device, "device", "the `DEVICE` whose ledger records it (default: the only one that fits)")
	flags.StringVar(&transfer.Ref, "ref", "", "the payment's outside `ID`; each one counts once")
}

func (c *cli) topupCommand() *cobra.Command {
	var (
		device   string
		transfer events.Transfer
	)
	cmd := &cobra.Command{
		Use:   "topup AGENT CENTS",
		Short: "Add to an agent's credit",
		Long: `Record money that came in for an agent, under the name that the device knows it by. A fleet's owner tops up the fleet's ledger.
A top-up of 0 with --daily-cap only sets the cap, which starts at 1000 cents.`,
		Example: `  qalsh topup worker 5000 --device devbox
  qalsh topup worker 2500 --ref invoice-17 --daily-cap 2000`,
		Args: cobra.MatchAll(operands(2, 2), func(_ *cobra.Command, args []string) (err error) {
			transfer.Agent = args[0]
			if transfer.Cents, err = parseCents(args[1], 0); err != nil {
				return err
			}
			return identity.CheckName(identity.Agent, transfer.Agent)
		}),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			return c.transfer(ctx, events.EntryTopup, device, transfer)
		}),
	}
	transferFlags(cmd.Flags(), &device, &transfer)
	wholeFlag(cmd.Flags(), "daily-cap", 0, "the most `CENTS` that the agent may spend in a UTC day", func(n int64) { transfer.DailyCap = &n })
	return cmd
}

func (c *cli) payoutCommand() *cobra.Command {
	var (
		device   string
		transfer events.Transfer
	)
	cmd := &cobra.Command{
		Use:   "payout [CENTS]",
		Short: "Record money paid out of a device's earnings",
		Long:  "Record money that left a device's earnings, or with --agent a refund of credit. Without CENTS it is all that is available.",
		Example: `  qalsh payout --device devbox
  qalsh payout 500 --agent worker --ref refund-3`,
		Args: cobra.MatchAll(operands(0, 1), func(_ *cobra.Command, args []string) (err error) {
			if len(args) > 0 {
				transfer.Cents, err = parseCents(args[0], 1) // to the ledger, 0 is everything
			}
			return err
		}),
		RunE: c.run(func(ctx context.Context, _ []string) error {
			return c.transfer(ctx, events.EntryPayout, device, transfer)
		}),
	}
	transferFlags(cmd.Flags(), &device, &transfer)
	nameFlag(cmd.Flags(), &transfer.Agent, identity.Agent, "agent", "take it from this `AGENT`'s credit instead")
	return cmd
}

// ledgerOf finds the device that a transfer is meant for.
func (c *cli) ledgerOf(ctx context.Context, named, agent string) (string, error) {
	if agent != "" {
		return c.deviceThat(ctx, named, "knows an agent "+agent, func(operator *client.Operator) (bool, error) {
			members, err := operator.Members(ctx)
			return slices.ContainsFunc(members, func(m events.Member) bool { return m.Name == agent }), err
		})
	}
	names, err := c.operable(named)
	if err != nil {
		return "", err
	}
	if len(names) > 1 {
		return "", fmt.Errorf("choose one of %s with --device", strings.Join(names, ", "))
	}
	return names[0], nil
}

// book records a transfer in a device's own ledger.
func (c *cli) book(ctx context.Context, kind events.EntryKind, named string, transfer events.Transfer) error {
	device, err := c.ledgerOf(ctx, named, transfer.Agent)
	if err != nil {
		return err
	}
	return c.operate(ctx, device, func(operator *client.Operator) error {
		record := operator.Topup
		if kind == events.EntryPayout {
			record = operator.Payout
		}
		book, err := record(ctx, transfer)
		if err == nil {
			c.printBooked(device, transfer, book)
		}
		return err
	})
}

func (c *cli) printBooked(device string, transfer events.Transfer, book *events.Passbook) {
	booked := struct {
		Device string `json:"device"`
		events.Balance
		Cents    int64 `json:"cents"` // negative for a payout
		Repeated bool  `json:"repeated"`
	}{Device: device, Balance: book.Balance, Repeated: book.Repeated}
	// The one posting is the account's latest, which is not this order's if that moved nothing.
	if onlyCap := transfer.Cents == 0 && transfer.DailyCap != nil; !book.Repeated && !onlyCap && len(book.Postings) > 0 {
		booked.Cents = book.Postings[len(book.Postings)-1].Cents
	}
	if book.Repeated {
		c.say("reference %s was counted before, so nothing has changed", text.Quote(transfer.Ref))
	}
	limit := ""
	if transfer.Agent != "" {
		limit = ", daily cap " + cents(book.DailyCap)
	}
	c.report(booked, "%s on %s: %+d¢, now %s available%s", text.Quote(string(book.Account)), device, booked.Cents, cents(book.Available), limit)
}
