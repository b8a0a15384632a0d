package anchors

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors/endpoint"
	"qalsh/stages/anchors/evm"
)

// askTimeout is for a spec that sets none.
const askTimeout = 30 * time.Second

// ErrNotAsked is an anchoring that is sound offline, and whose anchor gave no verdict:
// none of the specs is for it, or it cannot be reached. The rest of the message says which.
var ErrNotAsked = errors.New("not checked")

func notAsked(cause error) error {
	if errors.Is(cause, context.DeadlineExceeded) {
		return fmt.Errorf("%w: it did not answer in time", ErrNotAsked)
	}
	return fmt.Errorf("%w: %w", ErrNotAsked, cause)
}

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
	found, err := Finding{Tree: tree}, fmt.Errorf("%w: no address is given for %s", ErrNotAsked, a.Name)
	for _, spec := range specs {
		if spec.Key != a.Witness {
			continue
		}
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(spec.Timeout, askTimeout))
		var failure error
		if a.Chain != nil {
			found.Block, failure = askChain(ctx, spec, a)
		} else {
			found.Seen, failure = askWitness(ctx, &witness{spec: spec, device: device}, tree, a)
		}
		cancel()
		if err = failure; !errors.Is(err, ErrNotAsked) {
			break
		}
	}
	return found, err
}

func askChain(ctx context.Context, spec Spec, a *events.Anchoring) (uint64, error) {
	block, err := evm.Node{URL: endpoint.URL(spec.URL)}.ReadBack(ctx, a)
	if _, wrong := errors.AsType[evm.Mismatch](err); err != nil && !wrong {
		return 0, notAsked(err)
	}
	return block, err
}

func askWitness(ctx context.Context, w *witness, tree events.Tree, a *events.Anchoring) (int64, error) {
	seen, err := w.seen(ctx, tree, a.Checkpoint)
	switch {
	case errors.Is(err, errForked):
		return 0, err
	case err != nil:
		return 0, notAsked(err)
	case seen < tree.Size:
		return seen, fmt.Errorf("the witness cosigned %d entries and now knows of only %d: it has lost its state, so it would not notice a fork", tree.Size, seen)
	}
	return seen, nil
}
