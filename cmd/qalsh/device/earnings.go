package device

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"qalsh/bus/hublink"
	"qalsh/events"
)

// walletPatience is how long an operator waits for the hub's part of a device's earnings.
const walletPatience = 5 * time.Second

// passbook shows an account of the device's own ledger. In a fleet its earnings are also at the hub.
func (x *exchange) passbook(account events.Account, postings int64) (*events.Passbook, error) {
	own, err := x.pipeline.Passbook(account, postings)
	if err != nil || x.fleet == nil {
		return own, err
	}
	if name, isAgent := strings.CutPrefix(string(account), string(events.AgentAccount(""))); isAgent {
		// An enrolled caller whose name clashes with a paired agent's must not see that one's account.
		if x.pipeline.PaysAtHub(name) || x.caller.Enrolled && name == x.caller.Name {
			return nil, invalid("%s is an agent of the fleet, so its wallet is at the hub, which shows it to that agent and the owner alone", name)
		}
	}
	if account != events.DeviceAccount(x.name) {
		return own, nil
	}
	atHub, err := x.earningsAtHub(postings)
	if err != nil {
		return nil, invalid("the hub cannot say what %s has earned from the fleet's agents: %v. Agents that it invited itself have paid it %d cents", x.name, err, own.Available)
	}
	return combine(own, atHub, postings), nil
}

// earningsAtHub has a link of its own, so that it also works while the device is not being served.
func (x *exchange) earningsAtHub(postings int64) (*events.Passbook, error) {
	ctx, cancel := context.WithTimeout(x.ctx, walletPatience)
	defer cancel()
	link, err := hublink.Dial(ctx, &x.fleet.Hub, x.self)
	if err != nil {
		return nil, err
	}
	defer link.Close()
	return link.Wallet(ctx, events.Wallet{Postings: postings})
}

// combine shows two ledgers' accounts as one, with its latest postings.
func combine(a, b *events.Passbook, postings int64) *events.Passbook {
	both := &events.Passbook{Balance: a.Balance, Postings: slices.Concat(a.Postings, b.Postings)}
	both.Available += b.Available
	slices.SortStableFunc(both.Postings, func(p, q events.Posting) int { return cmp.Compare(p.At, q.At) })
	both.Postings = both.Postings[max(0, int64(len(both.Postings))-max(postings, 0)):]
	balance := both.Available
	for i := range slices.Backward(both.Postings) {
		both.Postings[i].Balance = balance
		balance -= both.Postings[i].Cents
	}
	return both
}
