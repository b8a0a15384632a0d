package stages

import (
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/stages/policy"
)

// auth finishes the caller's checks. Submit has already checked the signature
// and the rate, and looked for the id, since those decide whether there is
// anything to record.
func (p *Pipeline) auth(r *request) *events.Refusal {
	if r.stray {
		return events.Refuse(events.StageAuth, events.CodeIDReused,
			"the id %s was used for a different request; use a new id, or repeat that request exactly to get its result", r.Ref.ID)
	}
	if p.predatesRestore(&r.Arrival.Request.Header.Body) { // before any refusal, which would say that nothing ran
		return lostToRestore
	}
	if refusal := p.standingOf(r); refusal != nil {
		return refusal
	}
	if refusal := checkHeader(&r.Arrival.Request.Header.Body, p.Self.SignKey(), r.Received); refusal != nil {
		return refusal
	}
	r.note(events.Event{Kind: events.Authenticated})
	return nil
}

// standingOf checks what an operator can change while a request waits.
func (p *Pipeline) standingOf(r *request) *events.Refusal {
	if cause := p.barred(r.caller); cause != nil {
		return events.Refuse(events.StageAuth, cause.code, "%s", cause.reason)
	}
	return closedTo(r.caller.Name, r.version)
}

func checkHeader(header *events.Header, device identity.Key, now events.Time) *events.Refusal {
	if header.Device != device {
		return events.Refuse(events.StageAuth, events.CodeWrongDevice,
			"the request is addressed to device %s, and this is %s", header.Device.Fingerprint(), device.Fingerprint())
	}
	if skew := header.Time.Std().Sub(now.Std()).Abs(); skew > events.MaxClockSkew {
		return events.Refuse(events.StageAuth, events.CodeClock,
			"the request is stamped %s, which is %s from the device's clock, and %s is the most allowed: set both clocks right, then send it with a new id",
			header.Time.Std().Format(time.RFC3339), skew.Round(time.Second), events.MaxClockSkew)
	}
	return nil
}

// closedTo says why a policy refuses all that a caller might ask, or returns nil.
func closedTo(caller string, version *policy.Version) *events.Refusal {
	switch {
	case version.Err != nil:
		return events.Refuse(events.StageAuth, events.CodePolicyInvalid,
			"the device refuses everything until its operator mends its policy: %v", version.Err)
	case !version.Policy.AdmitsCaller(caller):
		return events.Refuse(events.StageAuth, events.CodeCaller,
			"agent %s is not in this device's allowed_callers; its operator can add it", caller)
	case !version.Policy.Enabled:
		return events.Refuse(events.StageAuth, haltDisabled.code, "%s", haltDisabled.reason)
	}
	return nil
}
