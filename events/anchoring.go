package events

import "slices"

// Anchoring is an outside party's word for one checkpoint: a witness's
// cosignature, or a transaction on a chain. Package receipt verifies it.
type Anchoring struct {
	Name string `json:"name"`
	// Checkpoint is the device's signed note, with any cosignature lines.
	Checkpoint string `json:"checkpoint"`
	// Inclusion proves a receipt's leaf in Checkpoint's tree, unless that is the receipt's own.
	Inclusion []Hash `json:"inclusion,omitempty"`

	// Exactly one of these is set. Witness is a C2SP verifier key.
	Witness string       `json:"witness,omitempty"`
	Chain   *ChainAnchor `json:"chain,omitempty"`
}

// ChainAnchor names a transaction whose data is the SHA-256 of a checkpoint.
type ChainAnchor struct {
	ChainID uint64 `json:"chain_id"`
	Tx      string `json:"tx"`
	// Block is where the device saw it. A reorganisation can move it.
	Block uint64 `json:"block"`
}

// Awaited is an anchor that does not cover a receipt yet. It is the device's word.
type Awaited struct {
	Name   string      `json:"name"`
	State  AnchorState `json:"state"` // AnchorPending or AnchorFailed
	Reason string      `json:"reason,omitempty"`
}

// Cover is an anchoring as the log records it, with the tree that it covers.
type Cover struct {
	Tree      Tree      `json:"tree"`
	Anchoring Anchoring `json:"anchoring"`
}

// String says who vouches, and by what.
func (a *Anchoring) String() string {
	if a.Chain != nil {
		return a.Name + ", transaction " + a.Chain.Tx
	}
	return a.Name + ", cosigned"
}

// Add counts an anchoring that covers the transcript. The first transaction is the one shown.
func (a *Anchor) Add(by *Anchoring) {
	a.State = AnchorDone
	if by.Chain != nil && a.AnchorTx == nil {
		a.AnchorTx, a.TxChecked = &by.Chain.Tx, new(bool)
	}
	if by.Witness != "" && !slices.Contains(a.Cosigners, by.Witness) {
		a.Cosigners = append(a.Cosigners, by.Witness)
	}
}

// Warnings has a line for people about each anchor that is in trouble.
func (a *Anchor) Warnings() (lines []string) {
	for _, awaited := range a.Awaited {
		if awaited.Reason != "" {
			lines = append(lines, "warning: the request is logged, but not yet anchored by "+awaited.Name+": "+awaited.Reason)
		}
	}
	return lines
}
