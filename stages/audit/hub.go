package audit

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/fleet"
	"qalsh/events/identity"
	"qalsh/projections"
)

// fleetLog is what verifying the log of a device in a fleet keeps besides.
type fleetLog struct {
	owner  identity.Key
	roll   fleet.Roll
	claims map[events.HoldKey]int64 // those that are not yet settled
}

// apply checks a notice or a settlement, and counts what the hub has paid.
func (f *fleetLog) apply(e *events.Event, report *events.Report) error {
	switch {
	case e.Notice != nil:
		if f.roll.Notices > 0 && e.Notice.Owner != f.owner {
			return errors.New("its notice is from another owner than those before it")
		}
		f.owner = e.Notice.Owner
		return projections.ApplyNotice(&f.roll, e.Notice)
	case e.Claim != nil:
		if f.claims == nil {
			f.claims = map[events.HoldKey]int64{}
		}
		f.claims[e.Claim.Body.Hold] = e.Claim.Body.Cents
	case e.Settlement != nil:
		claimed, open := f.claims[e.Settlement.Hold]
		captured := e.Settlement.Captured
		if !open || captured != 0 && captured != claimed {
			return fmt.Errorf("the settlement of request %s does not answer a claim", e.Settlement.Hold.ID)
		}
		if delete(f.claims, e.Settlement.Hold); captured > 0 {
			report.Captured += captured
			report.Unpaid-- // it was counted when it ended
		}
	}
	return nil
}

// unanswered counts the claims for money that have no settlement yet.
func (f *fleetLog) unanswered() (n int64) {
	for _, cents := range f.claims {
		if cents > 0 {
			n++
		}
	}
	return n
}

func (f *fleetLog) everEnrolled(sign identity.Key) bool {
	_, enrolled := f.roll.BySign(sign)
	return enrolled || slices.Contains(f.roll.Retired, sign)
}

// checkClaim checks what a request that was held at the hub asked of it.
func checkClaim(request *projections.Request, device identity.Key) error {
	want := events.Claim{Hold: events.HoldKey{Payer: request.Ref.Caller, Payee: device, ID: request.Ref.ID}}
	if cost := request.Outcome.Cost; cost > 0 {
		want.Cents, want.Transcript = cost, request.Leaf.Hash
	}
	if claim := request.Claim; request.AtHub && (claim == nil || claim.Body != want || want.Cents > 0 && !claim.SignedBy(device)) {
		return errors.New("what it claimed of the hub is not the cost in its transcript")
	}
	return nil
}

// describeFleet is describe for the events of a device in a fleet.
func describeFleet(e *events.Event) string {
	switch {
	case e.HubHold != nil:
		return fmt.Sprintf("hold %d¢ at the hub, %s to %s", e.HubHold.Cents, e.HubHold.From, e.HubHold.To)
	case e.Claim != nil:
		return fmt.Sprintf("%d¢ of the hub's hold", e.Claim.Body.Cents)
	case e.Settlement != nil && e.Settlement.Unpaid != "":
		return "unpaid: " + e.Settlement.Unpaid
	case e.Settlement != nil:
		return fmt.Sprintf("%d¢ captured at the hub", e.Settlement.Captured)
	}
	notice, err := codec.Decode[fleet.Notice](e.Notice.Body)
	switch {
	case err != nil:
		return err.Error()
	case notice.Card != nil:
		return fmt.Sprintf("agent %s enrolled, key %s", notice.Card.Enrolment.Body.Name, notice.Card.Enrolment.Body.Keys.Sign.Fingerprint())
	case notice.Decree == nil:
		return ""
	}
	switch decree := notice.Decree.Body; {
	case decree.Grant != nil:
		return fmt.Sprintf("agent %s is granted %s until %s", decree.Agent, decree.Grant.Devices, decree.Grant.Until.Std().UTC().Format(time.RFC3339))
	case decree.Revoke:
		return fmt.Sprintf("agent %s is revoked", decree.Agent)
	default:
		return fmt.Sprintf("agent %s has a new token, and any key that it had is retired", decree.Agent)
	}
}
