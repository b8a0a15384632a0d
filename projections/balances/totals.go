package balances

import (
	"qalsh/events"
	"qalsh/events/fleet"
)

// Totals sums the accounts by their kind.
func (b *Balances) Totals() fleet.Totals {
	totals := fleet.Totals{Funded: -b.book(events.Outside).Cents, Holds: int64(len(b.holds))}
	for account, book := range b.accounts {
		switch {
		case isAgent(account):
			totals.Wallets += book.Cents
			totals.Held += book.Held
		case isDevice(account):
			totals.Earnings += book.Cents
		}
	}
	return totals
}
