package stages

import "qalsh/events"

// settle captures the real cost, releases the rest of the hold, and makes
// commit 2. The payment, or in a fleet the claim to it, shares the execlog's
// frame, so there is no moment at which a result exists without it.
func (p *Pipeline) settle(r *request) {
	var claim events.Signed[events.Claim]
	if r.Outcome.Cost > 0 {
		claim = events.Sign(p.Self, events.Claim{Hold: r.Hold.Hold, Cents: r.Outcome.Cost, Transcript: r.Leaf.Hash})
	}
	p.books.Lock()
	r.Index = p.leaves
	p.leaves++
	if r.Held || r.AtHub {
		p.till(r.AtHub).settle(r, claim)
	}
	ticket := p.send(r)
	p.books.Unlock()
	r.await(ticket)
	p.anchors.Grown()
}

func (t ownTill) settle(r *request, claim events.Signed[events.Claim]) {
	r.note(events.Event{Kind: events.Settled, Entry: t.resolveHold(r, claim)})
}

func (p *Pipeline) resolveHold(r *request, claim events.Signed[events.Claim]) *events.Entry {
	if r.Hold == nil {
		return nil
	}
	if r.Outcome.Cost > 0 {
		entry, err := p.ledger.Capture(events.Now(), claim)
		if err == nil {
			return entry
		}
		p.Log.Warn("a run goes unpaid", "req_id", r.Ref.ID, "error", err)
	}
	return p.ledger.Void(events.Now(), r.Hold.Hold)
}
