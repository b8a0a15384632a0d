package stages

import "qalsh/events"

// quote prices the request. If its voucher does not cover that price, the
// caller is made an offer, and nothing is recorded until it comes back.
func (p *Pipeline) quote(r *request) *events.Refusal {
	price := r.verdict.Price
	if refusal := r.checkPrice(price); refusal != nil {
		return refusal
	}
	if quoted := price.Quoted(); quoted > 0 && !r.covers(quoted) {
		r.offer = p.offer(r, r.Arrival.Request.Header.Body.Shown)
		return nil
	}
	r.note(events.Event{Kind: events.Quoted, Price: &price})
	return nil
}

func (r *request) checkPrice(price events.Price) *events.Refusal {
	hint := ""
	if price.PerSecond > 0 {
		hint = "; it is priced by the second, so a shorter timeout lowers the quote"
	}
	quoted := price.Quoted()
	if most := r.version.Policy.CostCeiling(r.caller.Name); quoted > most {
		return events.Refuse(events.StageQuote, events.CodeOverMaxCost,
			"it could cost %d¢, above this device's max_cost_cents of %d%s", quoted, most, hint)
	}
	if ceiling := r.Arrival.Request.Header.Body.MaxCents; quoted > ceiling {
		return events.Refuse(events.StageQuote, events.CodeOverCeiling,
			"it could cost %d¢, above the caller's ceiling of %d (--max-cents)%s", quoted, ceiling, hint)
	}
	return nil
}

// covers is false for a voucher made from an older quote that was lower or needed no approval.
func (r *request) covers(quoted int64) bool {
	return r.voucher != nil && r.voucher.Body.Cents >= quoted && r.voucher.Body.Deadline >= r.Received.Add(r.approvalWait().Duration())
}

func (r *request) approvalWait() events.Millis {
	if !r.verdict.Manual {
		return 0
	}
	return events.MillisOf(r.version.Policy.ManualTimeout)
}

func (p *Pipeline) offer(r *request, shown events.Hash) *events.Offer {
	quote := events.Quote{Device: p.Self.SignKey(), Caller: r.Ref.Caller, Shown: shown, Price: r.verdict.Price, Wait: r.approvalWait()}
	return &events.Offer{Quote: events.Sign(p.Self, quote), Rules: r.verdict.Rules}
}

// Quote gives the verdict and the price for an action. It runs and records nothing.
func (p *Pipeline) Quote(caller events.Member, action *events.Action) (*events.Offer, *events.Refusal) {
	r := &request{caller: caller, version: p.currentPolicy()}
	r.Ref.Caller = caller.Keys.Sign
	r.Arrival = &events.Arrival{Request: events.Request{Action: *action}}
	r.Arrival.Request.Header.Body.MaxCents = events.MaxCents
	priced := func(r *request) *events.Refusal { return r.checkPrice(r.verdict.Price) }
	if refusal := through(r, p.standingOf, p.reach, p.scan, p.peekChat, (*request).judge, priced); refusal != nil {
		return nil, sanitiseRefusal(refusal)
	}
	return p.offer(r, events.HashOf(action.Shown())), nil
}
