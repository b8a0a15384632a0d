package stages

import (
	"qalsh/events"
	"qalsh/stages/ledger"
)

// till is a ledger as a request meets it: the device's own, or the hub's (hubledger.go).
type till interface {
	// hold reserves the quoted price, and notes Held.
	hold(r *request) *events.Refusal
	// settle notes how the hold ends, for commit 2. A claim of 0 cents releases it. The caller holds p.books.
	settle(r *request, claim events.Signed[events.Claim])
}

type ownTill struct{ *Pipeline }

func (p *Pipeline) till(atHub bool) till {
	if atHub {
		return hubTill{p}
	}
	return ownTill{p}
}

// hold waits for a person where one must approve, then has the ledger reserve the money.
func (p *Pipeline) hold(r *request) *events.Refusal {
	if r.Price.Quoted() > 0 {
		if refusal := ledger.CheckVoucher(r.voucher, &r.Arrival.Request.Header.Body); refusal != nil {
			return refusal
		}
	} else {
		r.voucher = nil // unchecked, so of any size, and parking would log it
	}
	r.clock = r.Received
	if r.Parking != nil || r.verdict.Manual {
		if refusal := through(r, p.awaitApproval, p.judgeAgain); refusal != nil {
			return refusal
		}
		r.clock = events.Now()
	}
	if refusal := p.awaitNotices(r); refusal != nil {
		return refusal
	}
	if r.Held { // approved and held before a restart
		if r.Hold != nil && r.Hold.Expires <= r.deadline() {
			return interrupted
		}
		return nil
	}
	if r.Price.Quoted() == 0 {
		r.note(events.Event{Kind: events.Held})
		return nil
	}
	return p.till(r.caller.Enrolled).hold(r)
}

// hold only lowers a balance, so the log may have it later than it was decided.
func (t ownTill) hold(r *request) *events.Refusal {
	t.books.Lock()
	entry, refusal := t.ledger.Hold(events.Now(), r.caller.Name, r.voucher, r.Action().Purpose(), r.deadline(), r.Price.Quoted())
	t.books.Unlock()
	if refusal == nil {
		r.note(events.Event{Kind: events.Held, Entry: entry})
	}
	return refusal
}
