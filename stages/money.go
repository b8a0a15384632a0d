package stages

import "qalsh/events"

// maxPostings bounds one statement.
const maxPostings = 10_000

// Passbook returns an account's balance and its latest postings.
func (p *Pipeline) Passbook(account events.Account, postings int64) (*events.Passbook, error) {
	return p.State.Passbook(account, int(min(max(postings, 0), maxPostings)), events.Now())
}

// Topup records money that came in for an agent.
func (p *Pipeline) Topup(transfer events.Transfer) (*events.Passbook, error) {
	if p.PaysAtHub(transfer.Agent) {
		return nil, fault(events.FaultInvalid,
			"%s is an agent of the fleet, and pays from its wallet at the hub: the fleet's owner tops that up, with `qalsh topup %[1]s %d` where the owner's key is", transfer.Agent, transfer.Cents)
	}
	if err := p.checkKnown(transfer.Agent); err != nil {
		return nil, err
	}
	return p.book(events.AgentAccount(transfer.Agent), transfer, p.ledger.Topup)
}

// Payout records money that left the device's earnings, or an agent's wallet.
func (p *Pipeline) Payout(transfer events.Transfer) (*events.Passbook, error) {
	if transfer.Agent == "" {
		return p.book(events.DeviceAccount(p.Name), transfer, p.ledger.Payout)
	}
	if err := p.checkKnown(transfer.Agent); err != nil {
		return nil, err
	}
	return p.book(events.AgentAccount(transfer.Agent), transfer, p.ledger.Payout)
}

func (p *Pipeline) book(
	account events.Account, transfer events.Transfer, decide func(events.Time, events.Transfer) (*events.Entry, error),
) (*events.Passbook, error) {
	// Held through the commit, so that a repeated reference is reported only once the first is durable.
	p.ordersMu.Lock()
	defer p.ordersMu.Unlock()
	if err := p.Journal.Ready(); err != nil {
		return nil, cannotRecord(events.FaultDown, err)
	}
	p.books.Lock()
	entry, err := decide(events.Now(), transfer)
	wait := func() error { return nil }
	if entry != nil {
		wait = p.queue(events.Event{Kind: events.Booked, Entry: entry})
	}
	p.books.Unlock()
	if err != nil {
		return nil, fault(events.FaultInvalid, "%v", err)
	}
	if err := wait(); err != nil {
		return nil, err
	}
	book, err := p.Passbook(account, 1)
	if err == nil {
		book.Repeated = entry == nil
	}
	return book, err
}

// expireHolds releases the holds whose runs should long have ended. It looks
// only at committed ones, so that no release can reach the log before its hold.
func (p *Pipeline) expireHolds(now events.Time) {
	for _, hold := range p.State.Holds() {
		if hold.Expires < now {
			p.books.Lock()
			if entry := p.ledger.Void(now, hold.Hold); entry != nil {
				p.queue(events.Event{Kind: events.Booked, Entry: entry})
			}
			p.books.Unlock()
		}
	}
}
