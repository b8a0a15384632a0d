// Package balances folds ledger entries into accounts and open holds. It
// decides nothing, but refuses an entry that would make or lose money.
package balances

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"qalsh/events"
)

// DefaultDailyCap is the cents that an agent may spend in a UTC day until a top-up sets its cap.
const DefaultDailyCap = 1000

// Balances is the state of a double-entry ledger: its accounts, events.Outside
// among them, sum to zero. It is not safe for concurrent use. The entries that
// it returns are its own, and must not be changed.
type Balances struct {
	accounts map[events.Account]*Book
	holds    map[events.HoldKey]*events.Entry
	refs     map[string]Terms
	redeemed redeemed
	onceByID bool
}

// Book is the state of one account.
type Book struct {
	Account  events.Account `json:"account"`
	Cents    int64          `json:"cents"` // what is held included
	Held     int64          `json:"held"`
	DailyCap int64          `json:"daily_cap"`
	Day      events.Time    `json:"day"` // the midnight since which Spent counts
	Spent    int64          `json:"spent"`
}

// Terms is what a top-up or payout did under its outside reference.
type Terms struct {
	Ref      string           `json:"ref"`
	Kind     events.EntryKind `json:"kind"`
	Account  events.Account   `json:"account"`
	Cents    int64            `json:"cents"`
	DailyCap *int64           `json:"daily_cap"`
}

// New returns an empty ledger.
func New() *Balances { return Restore(Snapshot{}) }

// Balance returns an account's state. One that no entry has named is empty.
func (b *Balances) Balance(a events.Account, now events.Time) events.Balance {
	book := b.book(a)
	return events.Balance{
		Account: a, Available: book.available(), Held: book.Held,
		DailyCap: book.DailyCap, SpentToday: book.spentOn(now),
	}
}

// Hold returns the entry that opened a hold, until it is captured or voided.
func (b *Balances) Hold(key events.HoldKey) (*events.Entry, bool) {
	hold, ok := b.holds[key]
	return hold, ok
}

// Holds returns the open holds, the first to expire first.
func (b *Balances) Holds() []*events.Entry {
	return slices.SortedFunc(maps.Values(b.holds), func(x, y *events.Entry) int {
		return cmp.Or(
			cmp.Compare(x.Expires, y.Expires), cmp.Compare(x.Hold.ID, y.Hold.ID),
			bytes.Compare(x.Hold.Payer[:], y.Hold.Payer[:]), bytes.Compare(x.Hold.Payee[:], y.Hold.Payee[:]))
	})
}

// Counted returns what was done under an outside reference, if anything was.
func (b *Balances) Counted(ref string) (Terms, bool) {
	terms, ok := b.refs[ref]
	return terms, ok
}

// Line is a posting on one account's statement.
type Line struct {
	Account events.Account
	events.Posting
}

// Postings returns the statement lines of the entry that was applied last.
// There are none where no money moved, and none for events.Outside.
func (b *Balances) Postings(e *events.Entry) []Line {
	if e.Kind == events.EntryHold || e.Kind == events.EntryVoid || e.Cents == 0 {
		return nil
	}
	var lines []Line
	post := func(account, other events.Account, cents int64) {
		if account != events.Outside {
			lines = append(lines, Line{Account: account, Posting: events.Posting{
				At: e.At, Kind: e.Kind, Cents: cents, Balance: b.book(account).Cents,
				Other: other, Purpose: e.Purpose, ID: e.Hold.ID, Ref: e.Ref,
			}})
		}
	}
	post(e.From, e.To, -e.Cents)
	post(e.To, e.From, e.Cents)
	return lines
}

// book returns an account's book, or a blank one that is not yet kept.
func (b *Balances) book(a events.Account) *Book {
	if book, ok := b.accounts[a]; ok {
		return book
	}
	if isAgent(a) {
		return &Book{Account: a, DailyCap: DefaultDailyCap}
	}
	return &Book{Account: a}
}

func (b *Book) available() int64 { return b.Cents - b.Held }

func (b *Book) spentOn(at events.Time) int64 {
	if b.Day != midnight(at) {
		return 0
	}
	return b.Spent
}

func midnight(at events.Time) events.Time {
	return events.Time(at.Std().Truncate(24 * time.Hour).UnixMicro())
}

func isAgent(a events.Account) bool {
	return strings.HasPrefix(string(a), string(events.AgentAccount("")))
}

func isDevice(a events.Account) bool {
	return strings.HasPrefix(string(a), string(events.DeviceAccount("")))
}
