package stages

import (
	"qalsh/events"
	"qalsh/stages/ledger"
)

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
	if r.Held { // approved and held before a restart
		if r.Hold != nil && r.Hold.Expires <= r.deadline() {
			return interrupted
		}
		return nil
	}
	var entry *events.Entry
	if r.Price.Quoted() > 0 {
		// A hold only lowers a balance, so the log may have it later than it was decided.
		var refusal *events.Refusal
		p.books.Lock()
		entry, refusal = p.ledger.Hold(events.Now(), r.caller.Name, r.voucher, r.Action().Purpose(), r.deadline(), r.Price.Quoted())
		p.books.Unlock()
		if refusal != nil {
			return refusal
		}
	}
	r.note(events.Event{Kind: events.Held, Entry: entry})
	return nil
}
