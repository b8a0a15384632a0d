package events

// AnchorState says who besides the device vouches for a checkpoint.
type AnchorState string

// The states. One that comes later here outranks those before it.
const (
	Logged        AnchorState = "logged"   // the device's own signature is all there is
	AnchorDone    AnchorState = "anchored" // a witness has cosigned, or a chain has taken the hash
	AnchorPending AnchorState = "pending"  // an anchor that is not waited for has yet to answer
	AnchorFailed  AnchorState = "failed"   // an anchor that was waited for did not answer
)

// Anchor locates a transcript in its device's log.
type Anchor struct {
	State    AnchorState `json:"state"`
	Index    int64       `json:"index"`
	TreeSize int64       `json:"tree_size"`
	// Cosigners are the verifier keys whose cosignatures verify. The device
	// chose them; Trusted are those among them that the user pinned or named.
	Cosigners []string `json:"cosigners"`
	Trusted   []string `json:"trusted,omitempty"`
	// AnchorTx is the device's claim, unless TxChecked says that it was read back from the chain.
	AnchorTx  *string   `json:"anchor_tx"`
	TxChecked *bool     `json:"anchor_tx_checked,omitempty"`
	Awaited   []Awaited `json:"awaited,omitempty"`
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
