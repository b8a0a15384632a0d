package balances

import (
	"maps"
	"slices"

	"qalsh/events"
)

// Snapshot is all that Balances knows, in a form that codec can encode. Equal
// histories give equal snapshots, and the zero Snapshot is an empty ledger.
type Snapshot struct {
	Books    []Book         `json:"books"`
	Holds    []events.Entry `json:"holds"`
	Refs     []Terms        `json:"refs"`
	Redeemed []byte         `json:"redeemed"`
	Swept    events.Time    `json:"swept"`
	// OnceByID is for books that share a log with the requests that they pay for.
	// There an id runs at most once, so no voucher that has paid is remembered.
	OnceByID bool `json:"once_by_id"`
}

// Snapshot returns the present state. Later entries do not change it.
func (b *Balances) Snapshot() Snapshot {
	// The marks are only ever appended to or replaced whole, so they can be shared.
	s := Snapshot{Redeemed: slices.Clip(b.redeemed.packed), Swept: b.redeemed.swept, OnceByID: b.onceByID}
	for _, account := range slices.Sorted(maps.Keys(b.accounts)) {
		s.Books = append(s.Books, *b.accounts[account])
	}
	for _, hold := range b.Holds() {
		s.Holds = append(s.Holds, *hold)
	}
	for _, ref := range slices.Sorted(maps.Keys(b.refs)) {
		s.Refs = append(s.Refs, b.refs[ref])
	}
	return s
}

// Restore is the inverse of Snapshot. Each call returns an independent ledger.
func Restore(s Snapshot) *Balances {
	if s.OnceByID {
		s.Redeemed, s.Swept = nil, 0
	}
	b := &Balances{
		onceByID: s.OnceByID,
		accounts: map[events.Account]*Book{},
		holds:    map[events.HoldKey]*events.Entry{},
		refs:     map[string]Terms{},
		redeemed: restoreRedeemed(s.Redeemed, s.Swept),
	}
	for _, book := range s.Books {
		b.accounts[book.Account] = &book
	}
	for _, hold := range s.Holds {
		b.holds[hold.Hold] = &hold
	}
	for _, terms := range s.Refs {
		b.refs[terms.Ref] = terms
	}
	return b
}
