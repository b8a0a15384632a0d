package hub

import (
	"cmp"
	"strings"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/events/text"
	"qalsh/projections/registry"
	"qalsh/stages/ledger"
)

func (t *term) hold(device party, ask *fleet.Hold) (hold *events.Entry, refusal *events.Refusal, err error) {
	if refusal := ledger.CheckHold(events.Now(), device.keys.Sign, ask); refusal != nil {
		return nil, refusal, nil
	}
	if err := t.ready(); err != nil {
		return nil, nil, err
	}
	key := ask.Voucher.Body.Key()
	var failure error
	err = t.book(nil, func(now events.Time) (booked []*events.Entry) {
		var payer string
		if payer, refusal, failure = t.payer(key); refusal == nil && failure == nil {
			hold, booked, refusal = t.ledger.Hold(now, payer, device.name, ask)
		}
		return booked
	})
	return hold, refusal, cmp.Or(err, failure)
}

// payer names the agent whose money a hold would be, or says why there can be none. The caller holds books.
func (t *term) payer(key events.HoldKey) (string, *events.Refusal, error) {
	var member registry.Member
	t.state.View(func(r *registry.Registry) { member, _ = r.Member(key.Payer) })
	if member.Role != identity.Agent || member.Keys.Sign != key.Payer || member.Retired {
		return "", events.Refuse(events.StageHold, events.CodeRevoked, "this key is not, or is no longer, an agent's in the fleet: ask its owner for a new token"), nil
	}
	if t.settling[key] > 0 {
		return "", nil, fault(events.FaultRetry, "the request's earlier hold is being settled")
	}
	ended, err := t.state.Ended(key)
	if ended != nil && ended.Kind == events.EntryCapture {
		return "", events.Refuse(events.StageHold, events.CodeVoucher, "the request has been paid for once already: send the command again as a new request"), nil
	}
	return member.Name, nil, err
}

func checkSettlements(device identity.Key, batch *fleet.Batch) ([]events.HoldKey, error) {
	if len(batch.Claims)+len(batch.Voids) > fleet.MaxBatchHolds {
		return nil, invalid("a batch settles at most %d holds", fleet.MaxBatchHolds)
	}
	var keys []events.HoldKey
	for i := range batch.Claims {
		if !batch.Claims[i].SignedBy(device) {
			return nil, invalid("a claim is not signed by this device")
		}
		keys = append(keys, batch.Claims[i].Body.Hold)
	}
	keys = append(keys, batch.Voids...)
	for _, key := range keys {
		if key.Payee != device || len(key.ID) > events.MaxIDBytes {
			return nil, invalid("a device settles only its own holds")
		}
	}
	return keys, nil
}

// settle ends a batch's holds in one commit with its frames. It answers from the
// log and not from its own decisions, so a repeat is told the same, by any leader.
func (t *term) settle(frames *fleet.Fact, batch *fleet.Batch, keys []events.HoldKey) ([]fleet.Settlement, error) {
	err := t.book(frames, func(now events.Time) (booked []*events.Entry) {
		for _, key := range keys {
			t.settling[key]++
		}
		for _, claim := range batch.Claims {
			booked = append(booked, t.ledger.Settle(now, claim)...)
		}
		for _, key := range batch.Voids {
			booked = append(booked, t.ledger.Void(now, key)...)
		}
		return booked
	})
	if err != nil {
		return nil, err // the journal has failed, so this term decides nothing more
	}
	defer t.settled(keys)
	settlements := make([]fleet.Settlement, len(keys))
	for i, key := range keys {
		ended, err := t.state.Ended(key)
		if err != nil {
			return nil, err
		}
		settlements[i] = fleet.Settlement{Hold: key, Entry: ended}
		if i < len(batch.Claims) {
			settlements[i].Unpaid = ledger.Unpaid(&batch.Claims[i].Body, ended)
		}
	}
	return settlements, nil
}

func (t *term) settled(keys []events.HoldKey) {
	t.books.Lock()
	defer t.books.Unlock()
	for _, key := range keys {
		if t.settling[key]--; t.settling[key] == 0 {
			delete(t.settling, key)
		}
	}
}

func (t *term) wallet(who party, wallet *events.Wallet) (*events.Passbook, error) {
	account := wallet.Account
	if who.role != identity.Owner {
		own := events.AgentAccount(who.name)
		if who.role == identity.Device {
			own = events.DeviceAccount(who.name)
		}
		if account != "" && account != own {
			return nil, invalid("only the fleet's owner sees another's account")
		}
		account = own
	} else if err := t.checkAccount(account); err != nil {
		return nil, err
	}
	return t.state.Passbook(account, int(min(max(wallet.Postings, 0), fleet.MaxPostings)), events.Now())
}

// checkAccount keeps money from going to a mistyped name.
func (t *term) checkAccount(account events.Account) (err error) {
	role, name, _ := strings.Cut(string(account), ":")
	t.state.View(func(r *registry.Registry) {
		_, agent := r.Roll.Named(name)
		switch {
		case identity.Role(role) == identity.Device && r.Named(name) == nil:
			err = noSuchDevice(name)
		case identity.Role(role) == identity.Agent && !agent:
			err = fault(events.FaultNotFound, "the fleet has no agent %s: invite it first, with `qalsh hub invite --agent %[1]s`", text.Quote(name))
		case identity.Role(role) != identity.Device && identity.Role(role) != identity.Agent:
			err = invalid("name an agent or a device")
		}
	})
	return err
}

// transfer is called with orders held, so an order that it does not find in the log is not on its way there.
func (t *term) transfer(kind events.EntryKind, transfer *fleet.Transfer) (*events.Passbook, error) {
	account, decide := events.AgentAccount(transfer.Agent), t.ledger.Topup
	if kind == events.EntryPayout {
		if decide = t.ledger.Payout; transfer.Agent == "" {
			account = events.DeviceAccount(transfer.Device)
		}
	}
	if transfer.Order.IsZero() {
		return nil, invalid("the transfer has no order")
	}
	done, err := t.state.Ordered(transfer.Order)
	if err := cmp.Or(err, t.checkAccount(account), t.ready()); err != nil {
		return nil, err
	}
	var entry *events.Entry
	if !done {
		if entry, err = t.bookTransfer(transfer, decide); err != nil {
			return nil, err
		}
	}
	book, err := t.state.Passbook(account, 1, events.Now())
	if err == nil {
		book.Repeated = !done && entry == nil
	}
	return book, err
}

func (t *term) bookTransfer(transfer *fleet.Transfer, decide func(events.Time, *fleet.Transfer) (*events.Entry, error)) (*events.Entry, error) {
	t.books.Lock()
	now := events.Now()
	entry, err := decide(now, transfer)
	if entry == nil {
		t.books.Unlock()
		if err != nil {
			return nil, invalid("%v", err)
		}
		return nil, nil
	}
	ticket := t.queue(now, &fleet.Fact{Ordered: transfer.Order}, []*events.Entry{entry})
	t.books.Unlock()
	return entry, await(ticket)
}
