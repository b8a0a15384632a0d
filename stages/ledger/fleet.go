package ledger

import (
	"fmt"
	"maps"

	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections/balances"
)

// Fleet is a Ledger with many payees, under the same rules of locking. Wallets
// and daily caps span the devices, and each device earns into its own account.
type Fleet struct {
	books *balances.Balances
	open  map[identity.Key]map[events.HoldKey]struct{} // by payee
}

// NewFleet returns a fleet's ledger, from its committed state.
func NewFleet(from balances.Snapshot) *Fleet {
	f := &Fleet{books: balances.Restore(from), open: map[identity.Key]map[events.HoldKey]struct{}{}}
	for i := range from.Holds {
		f.track(&from.Holds[i])
	}
	return f
}

func (f *Fleet) payee(device string) *Ledger {
	return &Ledger{books: f.books, device: device, shared: true}
}

// track keeps open in step with an entry that was booked, and returns it as a list of one or none.
func (f *Fleet) track(e *events.Entry) []*events.Entry {
	if e == nil {
		return nil
	}
	payee := e.Hold.Payee
	if e.Kind == events.EntryHold {
		if f.open[payee] == nil {
			f.open[payee] = map[events.HoldKey]struct{}{}
		}
		f.open[payee][e.Hold] = struct{}{}
	} else if delete(f.open[payee], e.Hold); len(f.open[payee]) == 0 {
		delete(f.open, payee)
	}
	return []*events.Entry{e}
}

// CheckHold checks what a device asks for, as far as that needs no books. A hub
// never sees the request, so the voucher alone bounds the amount.
func CheckHold(now events.Time, device identity.Key, ask *fleet.Hold) *events.Refusal {
	voucher := &ask.Voucher.Body
	switch {
	case len(voucher.ID) > events.MaxIDBytes || ask.Quoted <= 0:
		return badVoucher("the hold has no price, or too long an id")
	case ask.Deadline < now.Add(-events.HoldGrace) || ask.Deadline > now.Add(2*events.MaxTimeLimit):
		return events.Refuse(events.StageHold, events.CodeClock, "the run's deadline is too far from the hub's time: check the clocks of the device and the hub")
	}
	return CheckVoucher(&ask.Voucher, &events.Header{
		Caller: voucher.Payer, Device: device, ID: voucher.ID, MaxCents: events.MaxCents, Time: now.Add(2 * events.MaxClockSkew),
	})
}

// Hold reserves an agent's money for a device, once CheckHold has passed. Asked
// again, it returns the hold that is open and books nothing, unless that would
// not cover the run. The entries in booked go to the log even after a refusal.
func (f *Fleet) Hold(now events.Time, agent, device string, ask *fleet.Hold) (hold *events.Entry, booked []*events.Entry, refusal *events.Refusal) {
	voucher := &ask.Voucher.Body
	if open, ok := f.books.Hold(voucher.Key()); ok {
		if open.Voucher.Body == *voucher && open.Cents >= ask.Quoted && open.Expires >= ask.Deadline.Add(events.HoldGrace) {
			return open, nil, nil
		}
		booked = f.Void(now, voucher.Key())
	}
	if len(f.open[voucher.Payee]) >= fleet.MaxOpenHolds {
		return nil, booked, events.Refuse(events.StageHold, events.CodeBusy, "%s has %d paid requests open: try again when some have ended", device, fleet.MaxOpenHolds)
	}
	hold, refusal = f.payee(device).Hold(now, agent, &ask.Voucher, ask.Purpose, ask.Deadline, ask.Quoted)
	return hold, append(booked, f.track(hold)...), refusal
}

// Settle captures a claim whose signature has been checked. A hold that has
// expired, or is smaller than the claim, is voided, so that each claim ends its hold.
func (f *Fleet) Settle(now events.Time, claim events.Signed[events.Claim]) []*events.Entry {
	if capture, err := f.payee("").Capture(now, claim); err == nil {
		return f.track(capture)
	}
	return f.Void(now, claim.Body.Hold)
}

// Unpaid says why a claim moved no money, given the entry that ended its hold, if any. It is "" if it did.
func Unpaid(claim *events.Claim, ended *events.Entry) string {
	switch {
	case ended == nil:
		return "the ledger has had no such hold"
	case ended.Kind == events.EntryCapture && ended.Claim.Body == *claim:
		return ""
	case ended.Kind == events.EntryCapture:
		return "another claim has captured its hold"
	case claim.Cents < 0 || claim.Cents > ended.Cents:
		return fmt.Sprintf("the claim is for %d cents, and its hold was of %d", claim.Cents, ended.Cents)
	}
	return "its hold had expired, or been released"
}

// Void releases a hold, if it is open.
func (f *Fleet) Void(now events.Time, key events.HoldKey) []*events.Entry {
	return f.track(f.payee("").Void(now, key))
}

// VoidOrphans releases a device's holds, other than those that it still knows of.
func (f *Fleet) VoidOrphans(now events.Time, device identity.Key, known []events.HoldKey) (voids []*events.Entry) {
	orphans := maps.Clone(f.open[device])
	for _, key := range known {
		delete(orphans, key)
	}
	for key := range orphans {
		voids = append(voids, f.Void(now, key)...)
	}
	return voids
}

// Expire releases up to limit of the holds whose time has passed.
func (f *Fleet) Expire(now events.Time, limit int) (voids []*events.Entry) {
	for _, keys := range f.open {
		for key := range keys {
			if hold, _ := f.books.Hold(key); now > hold.Expires && len(voids) < limit {
				voids = append(voids, f.Void(now, key)...)
			}
		}
	}
	return voids
}

// Topup is Ledger.Topup.
func (f *Fleet) Topup(now events.Time, t *fleet.Transfer) (*events.Entry, error) {
	return f.payee("").Topup(now, t.Transfer)
}

// Payout is Ledger.Payout, for the device that the transfer names.
func (f *Fleet) Payout(now events.Time, t *fleet.Transfer) (*events.Entry, error) {
	return f.payee(t.Device).Payout(now, t.Transfer)
}
