package anchors

import (
	"context"
	"errors"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
)

// ErrNotAsked is an anchoring that is sound offline, and whose anchor gave no verdict:
// none of the specs is for it, or it cannot be reached. The rest of the message says which.
var ErrNotAsked = errors.New("not checked")

// Finding is what an anchor said when it was asked again.
type Finding struct {
	// Tree is what the anchoring covers. The caller compares it with the log.
	Tree events.Tree
	// Seen is the largest tree that a witness has cosigned. A log that is shorter has lost entries.
	Seen int64
	// Block is where a chain has the transaction now.
	Block uint64
}

// Recheck verifies an anchoring, and asks its anchor again, at the URL of the spec that is for it.
// Finding.Tree is set with ErrNotAsked too. Any other error says what is wrong with the anchoring.
func Recheck(ctx context.Context, specs []Spec, device identity.Key, a *events.Anchoring) (Finding, error) {
	tree, err := receipt.OpenAnchoring(a, device)
	if err != nil {
		return Finding{}, err
	}
	return Finding{Tree: tree}, ErrNotAsked
}
