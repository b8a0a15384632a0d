package anchors

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections/merkle"
)

// Compare asks a witness whether the last tree that it cosigned, which the log need not
// record, is one of the log's. It returns that tree's size. The witness learns no larger tree.
func Compare(ctx context.Context, spec Spec, device *identity.Secret, log *merkle.Tree) (seen int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(spec.Timeout, askTimeout))
	defer cancel()
	w := &witness{spec: spec, device: device.SignKey()}
	ask := func(tree events.Tree) (int64, error) {
		seen, err := w.seen(ctx, tree, receipt.SignCheckpoint(device, tree))
		if err != nil && !errors.Is(err, errForked) {
			err = notAsked(err)
		}
		return seen, err
	}
	// The first answer gives the size, and the second judges the root. A witness that
	// moves on between the two has taken a proof from the daemon, which shows as much.
	tree := log.Head()
	for range 2 {
		if seen, err = ask(tree); err != nil || seen == tree.Size || seen == 0 {
			return seen, err
		}
		if size := log.Head().Size; seen > size {
			return seen, fmt.Errorf("it has cosigned %d entries and the log has only %d: the log was cut short", seen, size)
		}
		if tree, err = log.At(seen); err != nil {
			return seen, err
		}
	}
	return seen, nil
}
