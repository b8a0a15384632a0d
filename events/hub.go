package events

import "qalsh/events/identity"

// The events of a device in a fleet.
const (
	// Claimed ends a request whose money the hub holds. Its Settled comes in a later record, of the device's own.
	Claimed Kind = "claimed"
	Noticed Kind = "notice" // a decree of the fleet's owner, or an agent's enrolment
)

// The causes of refusal in a fleet.
const (
	CodeNoGrant   Code = "no_grant"
	CodeNameClash Code = "name_clash"
	CodeHubDown   Code = "hub_unreachable"
)

// Notice is an encoded fleet.Notice, and the owner's key that it was checked against.
type Notice struct {
	Owner identity.Key `json:"owner"`
	Body  []byte       `json:"body"`
}

// Settlement is the hub's last word on a hold.
type Settlement struct {
	Hold     HoldKey `json:"hold"`
	Captured int64   `json:"captured_cents"`
	// Unpaid says why a claim moved no money.
	Unpaid string `json:"unpaid,omitempty"`
}

// Ref names the request that the hold was for.
func (k HoldKey) Ref() Ref { return Ref{Caller: k.Payer, ID: k.ID} }
