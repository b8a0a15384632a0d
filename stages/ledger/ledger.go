// Package ledger decides what happens to money: holds, captures, top-ups and
// payouts. Each decision is an entry for the log, which package balances folds.
package ledger

import (
	"fmt"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/projections/balances"
)

// maxPurposeBytes bounds what a caller's program name adds to a statement.
const maxPurposeBytes = 128

// Ledger decides for one device. It applies each entry that it returns to its
// own copy of the balances at once, so the next decision counts it before it is
// committed. It is not safe for concurrent use: hold one lock around deciding
// and queueing the entry, so that the log has the entries in this order.
type Ledger struct {
	books  *balances.Balances
	device string
	// shared is set where the books are a fleet's, whose owner adds the credit.
	shared bool
}

// New returns the ledger of the named device, from its committed state.
func New(from balances.Snapshot, device string) *Ledger {
	return &Ledger{books: balances.Restore(from), device: device}
}

// CheckVoucher checks that a request's caller signed this voucher for it, within its ceiling.
func CheckVoucher(v *events.Signed[events.Voucher], request *events.Header) *events.Refusal {
	voucher, ceiling := &v.Body, min(request.MaxCents, events.MaxCents)
	switch {
	case voucher.Key() != events.HoldKey{Payer: request.Caller, Payee: request.Device, ID: request.ID}:
		return badVoucher("the voucher is for another caller, device or request")
	case voucher.Cents < 0 || voucher.Cents > ceiling:
		return badVoucher(fmt.Sprintf("the voucher is for %d cents, outside the request's ceiling of %d", voucher.Cents, ceiling))
	case voucher.Deadline > request.Time.Add(2*events.MaxClockSkew+events.MaxTimeLimit):
		// The ledger remembers a voucher that has paid until its deadline.
		return badVoucher("the voucher's deadline is later than any request can wait")
	case !v.SignedBy(request.Caller):
		return badVoucher("the voucher is not signed by the request's caller")
	}
	return nil
}

func badVoucher(cause string) *events.Refusal {
	return events.Refuse(events.StageHold, events.CodeVoucher, "%s: send the command again as a new request", cause)
}

// Hold reserves an agent's money for a run that will end by runDeadline, under
// a voucher that has passed CheckVoucher. It holds the voucher's amount, or as
// much of it as funds and the daily cap allow, but never less than quoted.
func (l *Ledger) Hold(now events.Time, agent string, v *events.Signed[events.Voucher], purpose string, runDeadline events.Time, quoted int64) (*events.Entry, *events.Refusal) {
	if err := l.books.CheckUsable(&v.Body, quoted, now); err != nil {
		return nil, badVoucher(err.Error())
	}
	wallet := l.books.Balance(events.AgentAccount(agent), now)
	if refusal := l.checkRoom(agent, wallet, quoted); refusal != nil {
		return nil, refusal
	}
	hold, err := l.book(&events.Entry{
		Kind: events.EntryHold, At: now, From: wallet.Account, To: events.DeviceAccount(l.device),
		Cents:   min(v.Body.Cents, wallet.Available, leftToday(wallet)),
		Purpose: text.Clip(text.Visible(purpose), maxPurposeBytes),
		Hold:    v.Body.Key(), Expires: runDeadline.Add(events.HoldGrace), Voucher: v,
	})
	if err != nil {
		return nil, badVoucher(err.Error())
	}
	return hold, nil
}

// leftToday counts open holds against the cap, since each may yet be captured today.
func leftToday(wallet events.Balance) int64 {
	return max(wallet.DailyCap-wallet.SpentToday-wallet.Held, 0)
}

// checkRoom refuses with the top-up that would let this request through.
func (l *Ledger) checkRoom(agent string, wallet events.Balance, quoted int64) *events.Refusal {
	short, capped := max(quoted-wallet.Available, 0), quoted > leftToday(wallet)
	if short == 0 && !capped {
		return nil
	}
	topup := fmt.Sprintf("qalsh topup %s %d", text.Quote(agent), short)
	if capped {
		topup += fmt.Sprintf(" --daily-cap %d", wallet.SpentToday+wallet.Held+quoted)
	}
	funder := "fleet's owner"
	if !l.shared {
		funder, topup = "device's operator", topup+" --device "+text.Quote(l.device)
	}
	if short > 0 {
		return events.Refuse(events.StageHold, events.CodeFunds,
			"this may cost %s, and %s has %d available and %d held for other requests: the %s can add credit with `%s`",
			inWords(quoted), text.Quote(agent), wallet.Available, wallet.Held, funder, topup)
	}
	return events.Refuse(events.StageHold, events.CodeDailyCap,
		"this may cost %s, and %s has spent %d and has %d held of its daily cap of %d: the count restarts at midnight UTC, or the %s can raise the cap with `%s`",
		inWords(quoted), text.Quote(agent), wallet.SpentToday, wallet.Held, wallet.DailyCap, funder, topup)
}

func inWords(cents int64) string {
	if cents == 1 {
		return "1 cent"
	}
	return fmt.Sprintf("%d cents", cents)
}

// Capture pays the device what it claims of a hold, and releases the rest. It
// fails, and leaves the hold as it was, if that is unknown, expired or smaller
// than the claim. The claim is this device's own, so its signature is kept for
// audits and not checked.
func (l *Ledger) Capture(now events.Time, claim events.Signed[events.Claim]) (*events.Entry, error) {
	hold, open := l.books.Hold(claim.Body.Hold)
	if !open {
		return nil, fmt.Errorf("request %q has no open hold to capture", claim.Body.Hold.ID)
	}
	capture := resolution(events.EntryCapture, now, hold)
	capture.Cents, capture.Claim = claim.Body.Cents, &claim
	return l.book(capture)
}

// Void releases a hold, and returns nil if it is not open.
func (l *Ledger) Void(now events.Time, key events.HoldKey) *events.Entry {
	hold, open := l.books.Hold(key)
	if !open {
		return nil
	}
	void, err := l.book(resolution(events.EntryVoid, now, hold))
	if err != nil {
		panic(err) // it was copied from an open hold
	}
	return void
}

// Expire voids every hold whose time has passed. Until then such a hold can
// no longer be captured, but still counts against its payer.
func (l *Ledger) Expire(now events.Time) []*events.Entry {
	var voids []*events.Entry
	for _, hold := range l.books.Holds() {
		if now > hold.Expires {
			voids = append(voids, l.Void(now, hold.Hold))
		}
	}
	return voids
}

func resolution(kind events.EntryKind, now events.Time, hold *events.Entry) *events.Entry {
	return &events.Entry{Kind: kind, At: now, From: hold.From, To: hold.To, Cents: hold.Cents, Purpose: hold.Purpose, Hold: hold.Hold}
}

func (l *Ledger) book(e *events.Entry) (*events.Entry, error) {
	if err := l.books.Apply(e); err != nil {
		return nil, err
	}
	return e, nil
}
