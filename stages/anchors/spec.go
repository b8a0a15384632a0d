package anchors

import "time"

// Spec is one entry of the policy's anchors. It is a witness if Key is set, and else a chain.
type Spec struct {
	Name string
	// URL often holds a secret, so no message may repeat it.
	URL     string
	Wait    bool
	Timeout time.Duration
	// Interval is the least time from one anchoring to the next, for an anchor that is not waited for.
	Interval time.Duration

	Key string // the witness's verifier key

	KeyFile       string
	Confirmations int64
	GweiPerDay    int64
}
