package ledger

import (
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/projections/balances"
)

// maxRefBytes bounds an outside reference, which the ledger remembers for ever.
const maxRefBytes = 128

// Topup records money that came in for an agent, or sets its daily cap, or
// both. The entry is nil if the reference was counted before on the same terms.
func (l *Ledger) Topup(now events.Time, t events.Transfer) (*events.Entry, error) {
	if err := identity.CheckName(identity.Agent, t.Agent); err != nil {
		return nil, err
	}
	if t.Cents == 0 && t.DailyCap == nil {
		return nil, errors.New("a top-up of 0 cents does nothing: give an amount, or a cap with --daily-cap")
	}
	account := events.AgentAccount(t.Agent)
	if repeated, err := l.checkRef(events.EntryTopup, account, t); repeated || err != nil {
		return nil, err
	}
	return l.book(&events.Entry{
		Kind: events.EntryTopup, At: now, From: events.Outside, To: account, Cents: t.Cents, Ref: t.Ref, DailyCap: t.DailyCap,
	})
}

// Payout records money that left an agent's wallet or the device's earnings.
// What is held stays. The entry is nil if the reference was counted before on the same terms.
func (l *Ledger) Payout(now events.Time, t events.Transfer) (*events.Entry, error) {
	account := events.DeviceAccount(l.device)
	if t.Agent != "" {
		if err := identity.CheckName(identity.Agent, t.Agent); err != nil {
			return nil, err
		}
		account = events.AgentAccount(t.Agent)
	}
	if repeated, err := l.checkRef(events.EntryPayout, account, t); repeated || err != nil {
		return nil, err
	}
	if t.Cents == 0 {
		if t.Cents = l.books.Balance(account, now).Available; t.Cents == 0 {
			return nil, fmt.Errorf("%s has nothing available to pay out", account)
		}
	}
	return l.book(&events.Entry{
		Kind: events.EntryPayout, At: now, From: account, To: events.Outside, Cents: t.Cents, Ref: t.Ref, DailyCap: t.DailyCap,
	})
}

// checkRef reports whether a transfer repeats one that its reference already stands for.
func (l *Ledger) checkRef(kind events.EntryKind, account events.Account, t events.Transfer) (repeated bool, err error) {
	if len(t.Ref) > maxRefBytes || text.Visible(t.Ref) != t.Ref {
		return false, fmt.Errorf("%.40q is not a valid reference: use up to %d bytes of visible text on one line", t.Ref, maxRefBytes)
	}
	earlier, counted := l.books.Counted(t.Ref)
	if !counted {
		return false, nil
	}
	// A retried payout of everything is the same order, whatever there is now.
	sameCents := t.Cents == earlier.Cents || kind == events.EntryPayout && t.Cents == 0
	if kind != earlier.Kind || account != earlier.Account || !sameCents || !sameCap(t.DailyCap, earlier.DailyCap) {
		return false, fmt.Errorf("reference %s already stands for %s: give this one a reference of its own", text.Quote(t.Ref), describe(earlier))
	}
	return true, nil
}

func sameCap(x, y *int64) bool { return x == y || x != nil && y != nil && *x == *y }

func describe(t balances.Terms) string {
	description := fmt.Sprintf("a %s of %s for %s", t.Kind, inWords(t.Cents), t.Account)
	if t.DailyCap != nil {
		description += fmt.Sprintf(" with a daily cap of %d", *t.DailyCap)
	}
	return description
}
