package stages

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"qalsh/bus/hublink"
	"qalsh/events"
	"qalsh/events/fleet"
	"qalsh/events/text"
	"qalsh/projections"
)

// maxUnpaidBytes bounds what the log keeps of the hub's reason for not paying.
const maxUnpaidBytes = 500

// awaitNotices keeps an enrolled agent's request, such as one that was parked,
// from starting on a roll that may be stale. A notice that bars it stops it.
func (p *Pipeline) awaitNotices(r *request) *events.Refusal {
	if !r.caller.Enrolled {
		return nil
	}
	ctx, cancel := r.patience()
	defer cancel()
	if p.uplink == nil || p.uplink.until(ctx, p.uplink.caughtUp) != nil {
		return r.withoutHub("learn whether this agent is still admitted")
	}
	return nil
}

// patience is how long a request waits for the hub.
func (r *request) patience() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.ctx, min(time.Until(r.deadline().Std()), hublink.Patience))
}

func (r *request) withoutHub(purpose string) *events.Refusal {
	return cmp.Or(r.haltedOrSuspended(events.StageHold), events.Refuse(events.StageHold, events.CodeHubDown,
		"the device could not reach the hub in time to %s; nothing ran and nothing is charged, so send it again with a new id", purpose))
}

// hubTill is the ledger of the fleet's agents.
type hubTill struct{ *Pipeline }

// hold is one round trip. A repeated call may be refused after the first took
// effect, so whatever the answer, the hub is later told how the hold ends.
func (t hubTill) hold(r *request) *events.Refusal {
	key := t.holdOf(r)
	if !t.uplink.expect(key) {
		return events.Refuse(events.StageHold, events.CodeBusy, "the device has %d holds open at the hub; try again when some have ended", fleet.MaxOpenHolds)
	}
	r.AtHub = true
	ctx, cancel := r.patience()
	defer cancel()
	held, refusal, err := t.uplink.link.Hold(ctx, fleet.Hold{Voucher: *r.voucher, Purpose: r.Action().Purpose(), Deadline: r.deadline(), Quoted: r.Price.Quoted()})
	if err != nil {
		t.Log.Warn("no hold from the hub's ledger", "req_id", r.Ref.ID, "error", err)
		return r.withoutHub("reserve the money")
	}
	if refusal == nil {
		r.note(events.Event{Kind: events.Held, HubHold: &events.Entry{
			Kind: events.EntryHold, At: held.At, From: held.From, To: held.To,
			Cents: min(held.Cents, r.voucher.Body.Cents), Hold: key, Expires: held.Expires, Voucher: r.voucher,
		}})
	}
	return refusal
}

// settle puts the claim into commit 2. It leaves for the hub with the frame that holds it.
func (t hubTill) settle(r *request, claim events.Signed[events.Claim]) {
	claim.Body.Hold = t.holdOf(r) // a void has none yet
	r.note(events.Event{Kind: events.Claimed, Claim: &claim})
	if u := t.uplink; u != nil {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.holds[claim.Body.Hold] = &projections.Due{Claim: claim, Index: r.Index}
	}
}

// expect lists a hold before the hub can have it, so that no join voids it. It reports whether there was room.
func (u *uplink) expect(key events.HoldKey) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	if len(u.holds) >= fleet.MaxOpenHolds {
		return false
	}
	u.holds[key] = nil
	return true
}

func (p *Pipeline) holdOf(r *request) events.HoldKey {
	return events.HoldKey{Payer: r.Ref.Caller, Payee: p.Self.SignKey(), ID: r.Ref.ID}
}

func (u *uplink) openHolds() []events.HoldKey {
	u.mu.Lock()
	defer u.mu.Unlock()
	return slices.Collect(maps.Keys(u.holds))
}

// addDues gives a batch the claims and voids of the first so many leaves, and reports whether all fit.
func (u *uplink) addDues(batch *fleet.Batch, leaves int64) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	for key, due := range u.holds {
		switch {
		case due == nil || due.Index >= leaves:
		case len(batch.Claims)+len(batch.Voids) == fleet.MaxBatchHolds:
			return false
		case due.Claim.Body.Cents > 0:
			batch.Claims = append(batch.Claims, due.Claim)
		default:
			batch.Voids = append(batch.Voids, key)
		}
	}
	return true
}

// recordSettlements is commit 3, which nothing waits for. If a crash loses it, the hub is asked again.
func (u *uplink) recordSettlements(batch *fleet.Batch, answers []fleet.Settlement) {
	var settled []events.Event
	for i, claim := range batch.Claims {
		settlement := &events.Settlement{Hold: claim.Body.Hold, Captured: claim.Body.Cents}
		if entry := answers[i].Entry; entry == nil || entry.Kind != events.EntryCapture || entry.Cents != claim.Body.Cents {
			settlement.Captured = 0
			settlement.Unpaid = text.Clip(text.Visible(cmp.Or(answers[i].Unpaid, "the hub gave no reason")), maxUnpaidBytes)
			u.p.Log.Warn("a run goes unpaid", "req_id", claim.Body.Hold.ID, "error", settlement.Unpaid)
		}
		settled = append(settled, events.Event{Kind: events.Settled, Settlement: settlement})
	}
	for _, key := range batch.Voids {
		settled = append(settled, events.Event{Kind: events.Settled, Settlement: &events.Settlement{Hold: key}})
	}
	if len(settled) == 0 {
		return
	}
	u.p.queue(settled...)
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, e := range settled {
		delete(u.holds, e.Settlement.Hold)
	}
}
