package fleet

import (
	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

// Fact is an event of the hub's log, other than a ledger entry. One field is set.
type Fact struct {
	Led       string                     `json:"led"` // the node that takes over here
	Node      *NodeReport                `json:"node"`
	Delegated *events.Signed[Delegation] `json:"delegated"`
	Enrolled  *Newcomer                  `json:"enrolled"` // a device
	Removed   string                     `json:"removed"`  // a device's name
	Notice    *Notice                    `json:"notice"`
	Hosted    *Hosted                    `json:"hosted"`
	Stored    *Stored                    `json:"stored"`
	Ordered   identity.Key               `json:"ordered"` // a Transfer's Order, beside its entry
}

// Event returns the fact as the log holds it.
func (f *Fact) Event(now events.Time) events.Event {
	return events.Event{Kind: events.HubFact, At: now, Fact: codec.Encode(f)}
}

// Hosted is a device's guests.
type Hosted struct {
	Device identity.Key `json:"device"`
	Guests []Guest      `json:"guests"`
}

// Stored is a batch of a device's frames, checked, and new to the archive.
type Stored struct {
	Device identity.Key    `json:"device"`
	Frames [][]byte        `json:"frames"`
	Last   events.Position `json:"last"`
	Leaves []events.Hash   `json:"leaves"`
	// Prev is the device's batch before this one. Skip, for its nth batch, is the
	// one whose number is n with the lowest set bit cleared, so that any batch is
	// found in O(log² n) reads with no index. Each is zero if there is none.
	Prev Mark `json:"prev"`
	Skip Mark `json:"skip"`
}

// Mark points at a stored batch.
type Mark struct {
	Commit uint64 `json:"commit"` // the first frame of the hub's commit that holds it
	Seq    uint64 `json:"seq"`    // of the device's last frame in it
	Bytes  int64  `json:"bytes"`  // of all the device's frames up to there
}
