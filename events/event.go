package events

import "qalsh/events/identity"

// Kind says what an event records.
type Kind string

// The events of a request, in the order in which they can occur.
const (
	Received      Kind = "received"
	Authenticated Kind = "authenticated"
	Scanned       Kind = "scanned"
	Whitelisted   Kind = "whitelisted"
	Quoted        Kind = "quoted"
	Parked        Kind = "parked"
	Approved      Kind = "approved"
	Held          Kind = "held"
	Started       Kind = "started"
	Expanded      Kind = "expanded" // a line's command, once its words were known
	Finished      Kind = "finished"
	Rejected      Kind = "refused" // the request ended before it started
	Sanitised     Kind = "sanitised"
	Anchored      Kind = "anchored"
	Settled       Kind = "settled"
)

// The events of the device itself.
const (
	Booted        Kind = "booted"
	PolicyChanged Kind = "policy"
	Invited       Kind = "invited"
	Paired        Kind = "paired"
	Revoked       Kind = "revoked"
	Booked        Kind = "booked" // a ledger entry outside any request
	Flooded       Kind = "flooded"
	Restored      Kind = "restored"  // the log goes on from a copy, which may lack what came after it
	Covered       Kind = "covered"   // an outside anchor took a checkpoint
	Uncovered     Kind = "uncovered" // a chain's reorganisation undid that for good
)

// HubFact is the kind of a hub's own events, but for its ledger's, which are Booked.
const HubFact Kind = "hub"

// Event is one fact in the execlog. Its kind says which other fields are set.
type Event struct {
	Kind Kind `json:"kind"`
	At   Time `json:"at"`

	Fact []byte `json:"fact,omitempty"` // hub: an encoded fleet.Fact

	Arrival  *Arrival      `json:"arrival,omitempty"`  // received
	Ruling   *Ruling       `json:"ruling,omitempty"`   // whitelisted
	Price    *Price        `json:"price,omitempty"`    // quoted
	Parking  *Parking      `json:"parking,omitempty"`  // parked
	Approval *Approval     `json:"approval,omitempty"` // approved
	Entry    *Entry        `json:"entry,omitempty"`    // held and settled, unless free; booked
	Argv     []string      `json:"argv,omitempty"`     // expanded; may hold secrets
	Outcome  *Outcome      `json:"outcome,omitempty"`  // finished, refused
	Output   *Output       `json:"output,omitempty"`   // sanitised
	Leaf     *Leaf         `json:"leaf,omitempty"`     // anchored
	Policy   *PolicyChange `json:"policy,omitempty"`   // policy
	Member   *Member       `json:"member,omitempty"`   // invited, paired, revoked
	Flood    *Flood        `json:"flood,omitempty"`    // flooded

	// In a fleet, where the ledger is the hub's.
	HubHold    *Entry         `json:"hub_hold,omitempty"`   // held
	Claim      *Signed[Claim] `json:"claim,omitempty"`      // claimed; unsigned, and of 0 cents, for a void
	Settlement *Settlement    `json:"settlement,omitempty"` // settled
	Notice     *Notice        `json:"notice,omitempty"`     // notice
	Cover      *Cover         `json:"cover,omitempty"`      // covered, uncovered
}

// Stage returns the stage that recorded the event, or "" for the device's own.
func (e *Event) Stage() Stage {
	switch e.Kind {
	case Received, Authenticated:
		return StageAuth
	case Scanned:
		return StageScan
	case Whitelisted:
		return StageWhitelist
	case Quoted:
		return StageQuote
	case Parked, Approved, Held:
		return StageHold
	case Started, Expanded, Finished:
		return StageRun
	case Rejected:
		if e.Outcome.Refusal != nil {
			return e.Outcome.Refusal.Stage
		}
		return StageHold
	case Sanitised:
		return StageSanitise
	case Anchored:
		return StageAnchor
	case Claimed, Settled:
		return StageSettle
	default:
		return ""
	}
}

// Arrival is a request as it came in.
type Arrival struct {
	Request Request `json:"request"`
	// Shown is set where it differs from the action. It is stored, not derived,
	// so that no change to masking can change an old transcript.
	Shown      *Action `json:"shown,omitempty"`
	CallerName string  `json:"caller"`
	DeviceName string  `json:"device"`
	Policy     Hash    `json:"policy"`
}

// Ruling says which policy admitted a request, and by which rules.
type Ruling struct {
	Policy Hash     `json:"policy"`
	Rules  []string `json:"rules"`
	Dir    string   `json:"dir"`
}

// Shell is what carries over between the lines of a chat.
type Shell struct {
	Dir string `json:"dir"`
	// Previous is where `cd -` leads.
	Previous string `json:"previous,omitempty"`
	// Env is what the chat changed: NAME=value, or a NAME alone that it unset.
	Env []string `json:"env,omitempty"`
	// Policy is the one in force when the state was saved.
	Policy Hash `json:"policy,omitzero"`
	// Fresh is true until a line has run in it.
	Fresh bool `json:"fresh,omitempty"`
}

// Parking holds what a request needs to go on once it is approved, even after a restart.
type Parking struct {
	Until   Time             `json:"until"`
	Voucher *Signed[Voucher] `json:"voucher,omitempty"`
	Shell   Shell            `json:"shell"`
}

// Leaf is a transcript's hash, and the salt that completes the transcript.
type Leaf struct {
	Hash Hash         `json:"hash"`
	Salt identity.Key `json:"salt"`
}

// PolicyChange records a policy file's text when it takes effect, or why it does not load.
type PolicyChange struct {
	Hash  Hash   `json:"hash"`
	Path  string `json:"path"`
	Text  string `json:"text"`
	Error string `json:"error,omitempty"`
}

// Member is an agent as its device knows it, or an invite to become one.
type Member struct {
	Name     string          `json:"name"`
	Operator bool            `json:"operator"`
	Keys     identity.Public `json:"keys"`             // once paired
	Invite   identity.Key    `json:"invite"`           // the invite's login key
	Expires  Time            `json:"expires,omitzero"` // of the invite
	Credit   int64           `json:"credit_cents,omitempty"`
	By       string          `json:"by,omitempty"` // the operator who invited or revoked it
	// Enrolled marks a caller whose key is in the roll of the device's fleet, and so pays at the hub. It is never logged.
	Enrolled bool `json:"enrolled,omitempty"`
}

// Flood counts a caller's messages that were turned away without a receipt.
type Flood struct {
	Caller string `json:"caller"`
	Count  int64  `json:"count"`
}
