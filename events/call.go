package events

import "qalsh/events/identity"

// Call is a message from a caller to a device. N is the caller's number for
// it, which every reply repeats. Exactly one other field is set.
type Call struct {
	N uint64 `json:"n"`

	// Submit is answered by a Quote if it lacks a voucher that covers the
	// price; else by any number of Jobs (one each time it parks, and Chunks or
	// Acks for a copy), then an Answer. An async one ends with its first Job.
	Submit *Submit `json:"submit,omitempty"`
	// Quote is answered by a Quote or a Refusal. It runs and records nothing.
	Quote  *Action    `json:"quote,omitempty"`
	Job    *JobCall   `json:"job,omitempty"`
	Prove  *ProveCall `json:"prove,omitempty"`  // answered by a Growth
	Pair   *Pair      `json:"pair,omitempty"`   // answered by a Menu
	Menu   bool       `json:"menu,omitempty"`   // answered by a Menu
	Wallet *Wallet    `json:"wallet,omitempty"` // answered by a Statement
	Order  *Order     `json:"order,omitempty"`  // operators only

	// These carry the N of the call that they belong to, and get no reply.
	Chunk *Chunk `json:"chunk,omitempty"` // upload: sent once the first Ack has come
	Ack   *Ack   `json:"ack,omitempty"`   // download, and paced replies
	// Leave ends a wait or a follow. A request itself goes on; only a copy stops.
	Leave bool `json:"leave,omitempty"`
}

// Submit asks for a request to be run.
type Submit struct {
	Request Request          `json:"request"`
	Voucher *Signed[Voucher] `json:"voucher,omitempty"`
	Seen    Tree             `json:"seen"`
}

// Tree is a Merkle tree's size and root. A device whose log does not extend
// the tree that a caller has seen runs nothing for it.
type Tree struct {
	Size int64 `json:"size"`
	Root Hash  `json:"root"`
}

// JobVerb is what a JobCall asks.
type JobVerb string

// What can be asked about a request by its id, async or not.
const (
	JobList   JobVerb = "list"   // answered by Jobs
	JobWait   JobVerb = "wait"   // answered by a Job if it has not ended, then by an Answer
	JobOutput JobVerb = "output" // answered by Pages; the last has the Job too
	JobCancel JobVerb = "cancel" // answered by an Answer, once it has stopped
)

// JobCall asks about the caller's own requests.
type JobCall struct {
	Verb   JobVerb `json:"verb"`
	ID     string  `json:"req_id,omitempty"`
	Seen   Tree    `json:"seen"`
	Offset int64   `json:"offset,omitempty"` // output: where to start; negative counts from the end
	Follow bool    `json:"follow,omitempty"` // output: go on until the request ends
}

// ProveCall asks for proof that the tree of size To extends that of size From.
type ProveCall struct {
	From int64 `json:"from"`
	To   int64 `json:"to"`
}

// Pair redeems an invite, over a connection that logged in with the invite's key.
type Pair struct {
	Seed identity.Key    `json:"seed"`
	Keys identity.Public `json:"keys"`
}

// Wallet asks for a balance, and for up to Postings of its latest statement
// lines. Account is the caller's own unless an operator names another.
type Wallet struct {
	Account  Account `json:"account,omitempty"`
	Postings int64   `json:"postings,omitempty"`
}

// Chunk is a piece of a copy. The last of an upload has no data, and the hash of it all.
type Chunk struct {
	Data []byte `json:"data,omitempty"`
	Sum  Hash   `json:"sum"`
	// Total is the file's size, on the first chunk of a download.
	Total int64 `json:"total,omitempty"`
}

// Ack says how many bytes of a copy have been taken in all. An empty one
// acknowledges a reply that has Paced set.
type Ack struct {
	Bytes int64 `json:"bytes"`
}

// Order is an operator's action. Exactly one field is set.
type Order struct {
	Invite  *InviteOrder `json:"invite,omitempty"`  // answered by a Token
	Revoke  string       `json:"revoke,omitempty"`  // an agent's name
	Members bool         `json:"members,omitempty"` // answered by Members
	Topup   *Transfer    `json:"topup,omitempty"`   // answered by a Statement
	Payout  *Transfer    `json:"payout,omitempty"`  // answered by a Statement
	Parked  bool         `json:"parked,omitempty"`  // answered by Parked
	Decide  *Decision    `json:"decide,omitempty"`
	Audit   *AuditOrder  `json:"audit,omitempty"`
	Stop    bool         `json:"stop,omitempty"`    // the daemon exits
	Frames  bool         `json:"frames,omitempty"`  // answered by the whole log, sealed, in batches of Frames
	Archive bool         `json:"archive,omitempty"` // the log so far moves to files; answered by an Archive
}

// InviteOrder asks for a token.
type InviteOrder struct {
	Agent    string `json:"agent"`
	Operator bool   `json:"operator,omitempty"`
	Credit   int64  `json:"credit_cents,omitempty"`
	TTL      Millis `json:"ttl_ms,omitempty"`  // 0: identity.DefaultInviteTTL
	Address  string `json:"address,omitempty"` // "": the one that the device advertises
}

// Transfer records money that came in for an agent, or went out of an account.
type Transfer struct {
	Agent    string `json:"agent,omitempty"` // payout: "" is the device's earnings
	Cents    int64  `json:"cents"`           // payout: 0 is all that is available
	DailyCap *int64 `json:"daily_cap_cents,omitempty"`
	Ref      string `json:"ref,omitempty"`
}

// Decision allows or denies a parked request.
type Decision struct {
	ID    string `json:"req_id"`
	Allow bool   `json:"allow"`
}
