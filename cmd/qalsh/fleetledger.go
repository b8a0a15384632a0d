package main

import (
	"context"
	"errors"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
)

// fleetLedger stands where a device's name would, for the ledger on the hub. No device can have it.
const fleetLedger = "@fleet"

// apartFromFleet reports whether a name means a device in this home that has joined no fleet, or one that was paired directly.
func (c *cli) apartFromFleet(device string) bool {
	if c.home.Has(identity.Device, device) {
		_, err := fleet.LoadMembership(c.home, identity.Device, device)
		return errors.Is(err, fleet.ErrNoFleet)
	}
	for _, agent := range c.agentsPairedWith(device) {
		if pin, err := c.home.Pin(agent, device); err == nil && pin.Via == nil {
			return true
		}
	}
	return false
}

// booksAtHub reports whether a transfer belongs in the fleet's ledger, and not in a device's own.
func (c *cli) booksAtHub(ctx context.Context, device, agent string) (bool, error) {
	if !c.ownsFleet() || device != "" && c.apartFromFleet(device) {
		return false, nil
	}
	_, none := c.operable(device)
	switch {
	case agent == "" && device == "" && none != nil:
		return false, errors.New("name the device whose earnings are paid out with --device, or the agent with --agent")
	case agent == "":
		return device != "", nil
	case none != nil:
		return true, nil
	}
	owner, err := c.owner()
	if err != nil {
		return false, err
	}
	roll, err := owner.Roll(ctx)
	_, known := roll.Named(agent)
	return known, err
}

// transfer books a top-up or a payout in the ledger that it is meant for.
func (c *cli) transfer(ctx context.Context, kind events.EntryKind, device string, transfer events.Transfer) error {
	atHub, err := c.booksAtHub(ctx, device, transfer.Agent)
	if err != nil {
		return err
	}
	if !atHub {
		return c.book(ctx, kind, device, transfer)
	}
	owner, err := c.owner()
	if err != nil {
		return err
	}
	var book *events.Passbook
	if kind == events.EntryTopup {
		book, err = owner.Topup(ctx, transfer)
	} else {
		book, err = owner.Payout(ctx, device, transfer)
	}
	if err == nil {
		c.printBooked(fleetLedger, transfer, book)
	}
	return err
}

// asksOwner reports whether a query is for the owner's view of the fleet's ledger.
func (c *cli) asksOwner(query walletQuery) bool {
	switch {
	case query.agent != "":
		return true
	case query.on != "" || !c.ownsFleet():
		return false
	case query.earnings != "":
		return !c.apartFromFleet(query.earnings)
	}
	agents, err := c.home.Names(identity.Agent)
	return err == nil && len(agents) == 0
}

// fleetWallets fetches the account that a query names, or if `all` lets it, every agent's.
func (c *cli) fleetWallets(ctx context.Context, query walletQuery, all bool) (wallets []wallet, err error) {
	owner, err := c.owner()
	if err != nil {
		return nil, err
	}
	var accounts []events.Account
	switch {
	case query.agent != "":
		accounts = append(accounts, events.AgentAccount(query.agent))
	case query.earnings != "":
		accounts = append(accounts, events.DeviceAccount(query.earnings))
	case all:
		roll, err := owner.Roll(ctx)
		if err != nil {
			return nil, err
		}
		for _, agent := range roll.Agents {
			accounts = append(accounts, events.AgentAccount(agent.Name))
		}
	}
	if len(accounts) == 0 {
		return nil, errors.New("name an account in the fleet's ledger, with --agent or --device")
	}
	for _, account := range accounts {
		book, err := owner.Wallet(ctx, account, query.postings)
		if err != nil {
			return wallets, err
		}
		wallets = append(wallets, wallet{fleetLedger, book.Balance, book.Postings})
	}
	return wallets, nil
}
