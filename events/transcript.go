package events

import "qalsh/events/identity"

// Status is how a request ended, or where it stands.
type Status string

// The statuses. No transcript holds the last two.
const (
	Exited    Status = "EXITED"
	Signalled Status = "SIGNALLED"
	TimedOut  Status = "TIMEOUT"
	OutputCap Status = "OUTPUT-CAP"
	Refused   Status = "REFUSED"
	Stopped   Status = "STOPPED"
	Cancelled Status = "CANCELLED"
	Unknown   Status = "UNKNOWN"
	Running   Status = "RUNNING"
	Pending   Status = "PENDING"
)

// Outcome is how a request ended, apart from what it printed.
type Outcome struct {
	Status   Status   `json:"status"`
	Exit     *int64   `json:"exit"`
	Signal   int64    `json:"signal,omitempty"`
	Duration Millis   `json:"duration_ms"`
	Cost     int64    `json:"cost_cents"`
	Refusal  *Refusal `json:"refusal"`
	// Notes are the device's remarks to the caller, such as what it stopped.
	Notes []string `json:"notes,omitempty"`
	// Enforced names each control that was in force, such as "run_as=deploy".
	Enforced []string `json:"enforced,omitempty"`

	// Lines only: the directory afterwards, and whether no state carried over.
	Cwd        string `json:"cwd,omitempty"`
	FreshShell *bool  `json:"fresh_shell,omitempty"`

	File *FileResult `json:"file,omitempty"`
}

// Output is what a request printed, sanitised. A file operation prints what it
// read or listed, or an edit's diff; one that fails exits 1 and prints why on Stderr.
type Output struct {
	Stdout string `json:"stdout"`
	Stderr string `json:"stderr"`
	// Dropped counts the bytes that the cap cut from the middle of the streams.
	Dropped int64 `json:"dropped_bytes,omitempty"`
}

// FileResult describes the file that an operation touched. Hashes are the
// SHA-256 of its exact bytes, in hex.
type FileResult struct {
	Path   string `json:"path"`
	Size   int64  `json:"size"`
	Mode   int64  `json:"mode,omitempty"`
	Hash   string `json:"hash,omitempty"`
	Before string `json:"hash_before,omitempty"`
	Binary bool   `json:"binary,omitempty"`
	// Read and list: Stdout holds Count lines or entries of Total, from First
	// on, without numbers. Next is the offset of the next page, or 0.
	First int64 `json:"first,omitempty"`
	Count int64 `json:"count,omitempty"`
	Total int64 `json:"total,omitempty"`
	Next  int64 `json:"next_offset,omitempty"`
}

// Approval is an operator's consent to one request.
type Approval struct {
	By  string       `json:"by"`
	Key identity.Key `json:"key"`
	At  Time         `json:"at"`
}

// Transcript is the public account of one request. Its hash is a leaf of the device's tree.
type Transcript struct {
	Version    int64          `json:"version"`
	Request    Signed[Header] `json:"request"`
	Action     Action         `json:"action"` // the shown form
	CallerName string         `json:"caller"`
	DeviceName string         `json:"device"`
	Received   Time           `json:"received"`
	Policy     Hash           `json:"policy_sha256"`
	Rules      []string       `json:"rules,omitempty"`
	Price      Price          `json:"price"`
	Held       int64          `json:"held_cents,omitempty"`
	Approval   *Approval      `json:"approval,omitempty"`
	Outcome
	Output
	// Salt keeps a transcript from being guessed from its leaf.
	Salt identity.Key `json:"salt"`
}

// Hash is the transcript's entry in the Merkle tree.
func (t *Transcript) Hash() Hash { return HashOf(t) }
