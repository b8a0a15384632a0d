package events

// Reply is a message from a device about call N.
type Reply struct {
	N uint64 `json:"n"`
	// More is set on every reply to a call but the last.
	More bool `json:"more,omitempty"`
	// Paced asks for an Ack once the reply has been used; the next waits for it.
	Paced bool `json:"paced,omitempty"`

	Fault  *Fault  `json:"fault,omitempty"`
	Answer *Answer `json:"answer,omitempty"`
	Quote  *Offer  `json:"quote,omitempty"`
	// Refusal has no receipt. It answers a Quote call, or a Submit in a flood.
	Refusal   *Refusal   `json:"refusal,omitempty"`
	Job       *Job       `json:"job,omitempty"`
	Jobs      []Job      `json:"jobs,omitempty"`
	Page      *Page      `json:"page,omitempty"`
	Chunk     *Chunk     `json:"chunk,omitempty"`
	Ack       *Ack       `json:"ack,omitempty"`
	Growth    *Growth    `json:"growth,omitempty"`
	Menu      *Menu      `json:"menu,omitempty"`
	Statement *Passbook  `json:"statement,omitempty"`
	Token     string     `json:"token,omitempty"`
	Members   []Member   `json:"members,omitempty"`
	Parked    []Waiting  `json:"parked,omitempty"`
	Rows      []Row      `json:"rows,omitempty"`
	Events    []EventRow `json:"events,omitempty"`
	Report    *Report    `json:"report,omitempty"`
	Progress  *Progress  `json:"progress,omitempty"`
	Totals    []Total    `json:"totals,omitempty"`
	Absent    *Tree      `json:"absent,omitempty"`
	Changes   []Change   `json:"changes,omitempty"`
	Replayed  *Replayed  `json:"replayed,omitempty"`
	Frames    [][]byte   `json:"frames,omitempty"`
	Archive   *Archive   `json:"archive,omitempty"`

	Exported []ExportLine `json:"exported,omitempty"`
}

// FaultKind tells a caller what to do about a fault.
type FaultKind string

// The kinds of fault. None but FaultInDoubt follows a call that had an effect.
const (
	FaultInvalid  FaultKind = "invalid"   // the call is wrong, and would be again
	FaultNotFound FaultKind = "not_found" // no such request, agent or account
	FaultRetry    FaultKind = "retry"     // too many calls, or the daemon is stopping: send it again shortly
	FaultDiverged FaultKind = "diverged"  // the log does not extend the tree that the caller has seen
	FaultDown     FaultKind = "down"      // the device cannot record, so it did nothing
	FaultInDoubt  FaultKind = "in_doubt"  // the device failed part of the way through
)

// Fault is a call that the device could not take.
type Fault struct {
	Kind    FaultKind `json:"kind"`
	Message string    `json:"message"`
}

func (f *Fault) Error() string { return f.Message }

// Offer is a quote, and the rules behind it.
type Offer struct {
	Quote Signed[Quote] `json:"quote"`
	Rules []string      `json:"rules,omitempty"`
}

// Receipt proves that a transcript is in a device's log. Package receipt verifies it.
type Receipt struct {
	Transcript Transcript `json:"transcript"`
	Index      int64      `json:"index"`
	Inclusion  []Hash     `json:"inclusion"`
	Checkpoint string     `json:"checkpoint"` // a C2SP signed note
	// These come after the transcript, so its hash covers neither.
	Anchors []Anchoring `json:"anchors,omitempty"`
	Awaited []Awaited   `json:"awaited,omitempty"`
}

// Answer is a request's result.
type Answer struct {
	Receipt Receipt `json:"receipt"`
	// Growth leads up to the receipt's checkpoint from the later of two trees:
	// the one that the call named, and the last one sent in this conversation.
	// So answers that are read in order need no further proof.
	Growth   Growth `json:"growth"`
	Replayed bool   `json:"replayed,omitempty"`
}

// Growth is an RFC 6962 consistency proof from the tree of size From.
type Growth struct {
	From   int64  `json:"from"`
	Hashes []Hash `json:"hashes"`
}

// Job is where a request stands. Until it has ended, its status is RUNNING or PENDING.
type Job struct {
	ID       string `json:"req_id"`
	Status   Status `json:"status"`
	Exit     *int64 `json:"exit"`
	Action   Action `json:"action"` // the shown form, without a file's content
	Received Time   `json:"received"`
	// Until is when a parked request will be refused, or a running one stopped.
	Until Time `json:"until,omitzero"`
}

// Page is a piece of a job's log: both streams, sanitised, as they were printed.
type Page struct {
	Text string `json:"text"`
	// Skipped counts the bytes before Text that the bounded log no longer holds.
	Skipped int64 `json:"skipped_bytes,omitempty"`
	Next    int64 `json:"next_offset"`
}

// Menu is what one caller may do on a device, and at what price.
type Menu struct {
	Device   string `json:"device"`
	Agent    string `json:"agent"`
	Operator bool   `json:"operator,omitempty"`
	// Closed is why every request would be refused now, or "".
	Closed    string     `json:"closed,omitempty"`
	Shell     string     `json:"shell,omitempty"`
	Workdir   string     `json:"workdir,omitempty"`
	Tools     []Tool     `json:"tools,omitempty"`
	Commands  []MenuItem `json:"commands,omitempty"`
	Denied    []string   `json:"denied,omitempty"`
	Variables []string   `json:"variables,omitempty"`
	Read      []string   `json:"read,omitempty"`
	Write     []string   `json:"write,omitempty"`
	FileCents int64      `json:"file_cents,omitempty"`
}

// MenuItem is one rule as a caller sees it.
type MenuItem struct {
	Usage       string `json:"usage"`
	Description string `json:"description,omitempty"`
	Cents       int64  `json:"cost_cents"`
	PerSecond   int64  `json:"cents_per_second,omitempty"`
	Manual      bool   `json:"needs_approval,omitempty"`
}

// Passbook is an account's balance and its latest postings, oldest first.
type Passbook struct {
	Balance
	Postings []Posting `json:"postings,omitempty"`
	// Repeated says that a top-up's or payout's reference had been counted before.
	Repeated bool `json:"repeated,omitempty"`
}

// Waiting is a parked request as its approver sees it: with its real values.
type Waiting struct {
	ID       string   `json:"req_id"`
	Device   string   `json:"device"`
	Caller   string   `json:"caller"`
	Action   Action   `json:"action"`
	Shell    Shell    `json:"shell"`
	Rules    []string `json:"rules"`
	Cents    int64    `json:"quoted_cents"`
	Received Time     `json:"received"`
	Until    Time     `json:"until"`
}

// Row is one ended request in an audit.
type Row struct {
	Transcript Transcript `json:"transcript"`
	Index      int64      `json:"index"`
	TreeSize   int64      `json:"tree_size"`
	// Paid says that the ledger captured the whole cost.
	Paid bool `json:"paid"`
	// Anchor is set if the log has an anchoring of it.
	Anchor *Anchor `json:"anchor,omitempty"`
}

// EventRow is one event in an audit, with secrets left out.
type EventRow struct {
	Frame  uint64 `json:"frame"`
	At     Time   `json:"at"`
	ID     string `json:"req_id"`
	Caller string `json:"caller,omitempty"`
	Stage  Stage  `json:"stage"`
	Kind   Kind   `json:"event"`
	Detail string `json:"detail,omitempty"`
	// Elapsed is the microseconds since its request arrived.
	Elapsed int64 `json:"elapsed_us"`
}

// Report is what a verification of a whole log found in order.
type Report struct {
	Device   string `json:"device"`
	Frames   uint64 `json:"frames"`
	Requests int64  `json:"requests"`
	Refusals int64  `json:"refusals"`
	Open     int64  `json:"open"`
	Captured int64  `json:"captured_cents"`
	Unpaid   int64  `json:"unpaid"`
	// Settling counts the runs whose claims the hub has yet to answer, as far as this log says.
	Settling   int64  `json:"settling,omitempty"`
	Checkpoint string `json:"checkpoint"`
	// Anchors has the latest anchoring of each, which covers those before it.
	Anchors []Recheck `json:"anchors,omitempty"`
}
