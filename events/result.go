package events

// AnchorState says who besides the device vouches for a checkpoint.
type AnchorState string

// Logged means that the device's own signature is all there is.
const Logged AnchorState = "logged"

// Anchor locates a transcript in its device's log.
type Anchor struct {
	State     AnchorState `json:"state"`
	Index     int64       `json:"index"`
	TreeSize  int64       `json:"tree_size"`
	Cosigners []string    `json:"cosigners"`
	AnchorTx  *string     `json:"anchor_tx"`
}

// Result is a request's outcome as users see it, and what --json prints.
type Result struct {
	ID     string `json:"req_id"`
	Device string `json:"device"`
	Outcome
	Output
	Replayed bool `json:"replayed"`
	// Redacted is set when the caller's middleware changed or withheld the output.
	Redacted bool `json:"redacted,omitempty"`
	// These two are nil where there is no receipt, as for a job that still runs.
	Transcript *Hash   `json:"transcript_sha256"`
	Anchor     *Anchor `json:"anchor"`
}

// Result presents a transcript whose hash is leaf index of a tree of treeSize.
func (t *Transcript) Result(hash Hash, index, treeSize int64) *Result {
	return &Result{
		ID: t.Request.Body.ID, Device: t.DeviceName, Outcome: t.Outcome, Output: t.Output, Transcript: &hash,
		Anchor: &Anchor{State: Logged, Index: index, TreeSize: treeSize, Cosigners: []string{}},
	}
}

// ExitStatus is the status with which qalsh exits after this outcome.
func (o *Outcome) ExitStatus() int {
	switch o.Status {
	case Exited:
		if o.Exit != nil && *o.Exit >= 0 && *o.Exit <= 255 {
			return int(*o.Exit)
		}
	case Signalled:
		return 128 + int(o.Signal&0x7f)
	case TimedOut:
		return 124
	case OutputCap:
		return 125
	case Refused, Stopped:
		return 126
	case Cancelled:
		return 130
	case Running, Pending:
		return 0
	case Unknown:
	}
	return 255
}
