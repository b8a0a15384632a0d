package balances

import (
	"errors"
	"fmt"

	"qalsh/events"
)

// Apply folds in the next entry. An error names the invariant that the entry
// breaks, and nothing has changed. Signatures are not checked here. Nor are
// daily caps, which are a decision and not arithmetic.
func (b *Balances) Apply(e *events.Entry) error {
	if err := b.check(e); err != nil {
		return fmt.Errorf("cannot book a %.20q entry of %d cents: %w", e.Kind, e.Cents, err)
	}
	from, to := b.book(e.From), b.book(e.To)
	b.accounts[e.From], b.accounts[e.To] = from, to
	switch e.Kind {
	case events.EntryTopup:
		b.transfer(e, to)
	case events.EntryPayout:
		b.transfer(e, from)
	case events.EntryHold:
		hold := *e
		b.holds[e.Hold] = &hold
		from.Held += e.Cents
	case events.EntryCapture:
		if !b.onceByID {
			b.redeemed.add(&b.holds[e.Hold].Voucher.Body, e.At)
		}
		b.release(e.Hold)
		b.move(e)
		from.Day, from.Spent = midnight(e.At), from.spentOn(e.At)+e.Cents
	case events.EntryVoid:
		b.release(e.Hold)
	}
	return nil
}

// move is the one place where a balance changes, so the accounts always sum to zero.
func (b *Balances) move(e *events.Entry) {
	b.accounts[e.From].Cents -= e.Cents
	b.accounts[e.To].Cents += e.Cents
}

func (b *Balances) release(key events.HoldKey) {
	hold := b.holds[key]
	b.accounts[hold.From].Held -= hold.Cents
	delete(b.holds, key)
}

func (b *Balances) transfer(e *events.Entry, inside *Book) {
	b.move(e)
	terms := Terms{Ref: e.Ref, Kind: e.Kind, Account: inside.Account, Cents: e.Cents}
	if e.DailyCap != nil {
		inside.DailyCap, terms.DailyCap = *e.DailyCap, new(*e.DailyCap)
	}
	if e.Ref != "" {
		b.refs[e.Ref] = terms
	}
}

func (b *Balances) check(e *events.Entry) error {
	if !inRange(e.Cents) {
		return fmt.Errorf("an amount must be from 0 to %d", int64(events.MaxCents))
	}
	if e.DailyCap != nil && (e.Kind != events.EntryTopup || !inRange(*e.DailyCap)) {
		return fmt.Errorf("only a top-up sets a daily cap, which must be from 0 to %d", int64(events.MaxCents))
	}
	if _, counted := b.refs[e.Ref]; counted {
		return fmt.Errorf("reference %q has been counted before", e.Ref)
	}
	switch e.Kind {
	case events.EntryTopup:
		return b.checkTopup(e)
	case events.EntryPayout:
		return b.checkPayout(e)
	case events.EntryHold:
		return b.checkHold(e)
	case events.EntryCapture, events.EntryVoid:
		return b.checkResolution(e)
	}
	return errors.New("the ledger has no such kind of entry")
}

func inRange(cents int64) bool { return cents >= 0 && cents <= events.MaxCents }

// checkTopup bounds all the money inside together, so that no later capture
// can take an account past events.MaxCents.
func (b *Balances) checkTopup(e *events.Entry) error {
	if e.From != events.Outside || !isAgent(e.To) {
		return errors.New("a top-up goes from outside to an agent")
	}
	if inside := -b.book(events.Outside).Cents; inside+e.Cents > events.MaxCents {
		return fmt.Errorf("the accounts hold %d cents together, and may hold %d", inside, int64(events.MaxCents))
	}
	return nil
}

func (b *Balances) checkPayout(e *events.Entry) error {
	if e.To != events.Outside || !isAgent(e.From) && !isDevice(e.From) {
		return errors.New("a payout goes from an agent or a device to outside")
	}
	return b.checkFunds(e)
}

func (b *Balances) checkFunds(e *events.Entry) error {
	if available := b.book(e.From).available(); e.Cents > available {
		return fmt.Errorf("%q has only %d available", e.From, available)
	}
	return nil
}

func (b *Balances) checkHold(e *events.Entry) error {
	switch {
	case !isAgent(e.From) || !isDevice(e.To):
		return errors.New("a hold is on an agent, for a device")
	case e.Voucher == nil || e.Voucher.Body.Key() != e.Hold:
		return errors.New("it has no voucher of its own")
	}
	if err := b.CheckUsable(&e.Voucher.Body, e.Cents, e.At); err != nil {
		return err
	}
	return b.checkFunds(e)
}

// CheckUsable says why a voucher cannot become a hold of so many cents, whatever its payer's funds.
func (b *Balances) CheckUsable(v *events.Voucher, cents int64, now events.Time) error {
	switch {
	case now > v.Deadline:
		return errors.New("the voucher's deadline has passed")
	case cents > v.Cents:
		return fmt.Errorf("the voucher is for %d cents, not %d", v.Cents, cents)
	case b.holds[v.Key()] != nil:
		return errors.New("the voucher's request has a hold already")
	case b.redeemed.has(v):
		return errors.New("the voucher has paid once already")
	}
	return nil
}

func (b *Balances) checkResolution(e *events.Entry) error {
	hold, open := b.holds[e.Hold]
	switch {
	case !open:
		return fmt.Errorf("request %q has no open hold", e.Hold.ID)
	case e.From != hold.From || e.To != hold.To:
		return errors.New("its accounts are not its hold's")
	case e.Kind == events.EntryVoid && e.Cents != hold.Cents:
		return fmt.Errorf("a void releases the whole hold, of %d", hold.Cents)
	case e.Kind == events.EntryVoid:
		return nil
	case e.Claim == nil || e.Claim.Body.Hold != e.Hold || e.Claim.Body.Cents != e.Cents:
		return errors.New("it has no claim for that amount")
	case e.Cents > hold.Cents:
		return fmt.Errorf("its hold is of only %d", hold.Cents)
	case e.At > hold.Expires:
		return errors.New("its hold has expired")
	}
	return nil
}
