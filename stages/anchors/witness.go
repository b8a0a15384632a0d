package anchors

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/stages/anchors/endpoint"
)

// maxConflicts allows for a witness whose size is unknown, and for an earlier call that it is still handling.
const maxConflicts = 3

// witness speaks c2sp.org/tlog-witness.
type witness struct {
	spec   Spec
	device identity.Key
	// size is the witness's last tree as far as is known. It says so when that is wrong.
	size int64
}

// conflict is a witness's answer that its last tree has another size than the one named.
type conflict struct{ size int64 }

func (c *conflict) Error() string {
	return fmt.Sprintf("the witness keeps answering that its last tree has another size, now %d", c.size)
}

var errForked = errors.New("the witness has cosigned another history of this log, which this one does not extend")

func (w *witness) Name() string { return w.spec.Name }

func (w *witness) Anchor(ctx context.Context, tree events.Tree, checkpoint string, prove func(int64) ([]events.Hash, error)) (events.Anchoring, error) {
	for conflicts := 1; ; conflicts++ {
		proof, err := prove(w.size)
		if err != nil {
			return events.Anchoring{}, err
		}
		line, err := w.add(ctx, w.size, proof, checkpoint)
		if err == nil {
			w.size = tree.Size
			return events.Anchoring{Checkpoint: checkpoint + line, Witness: w.spec.Key}, nil
		}
		other, ok := errors.AsType[*conflict](err)
		switch {
		case !ok || conflicts == maxConflicts:
			return events.Anchoring{}, err
		case other.size > tree.Size:
			return events.Anchoring{}, fmt.Errorf("the witness has seen %d entries and this log has %d: it was cut short, or restored from an old copy", other.size, tree.Size)
		}
		w.size = other.size
	}
}

// add calls add-checkpoint, and returns the cosignature's line once it has verified.
func (w *witness) add(ctx context.Context, old int64, proof []events.Hash, checkpoint string) (line string, err error) {
	key, err := receipt.ParseWitness(w.spec.Key)
	if err != nil {
		return "", err
	}
	body := fmt.Appendf(nil, "old %d\n", old)
	for _, hash := range proof {
		body = append(base64.StdEncoding.AppendEncode(body, hash[:]), '\n')
	}
	address := endpoint.URL(w.spec.URL)
	status, reply, err := address.Post(ctx, "add-checkpoint", "text/plain; charset=utf-8", fmt.Appendf(body, "\n%s", checkpoint))
	if err != nil {
		return "", err
	}
	origin, vkey := receipt.LogKey(w.device)
	switch status {
	case http.StatusOK:
		if line, err = key.Cosigned(checkpoint + string(reply)); err != nil {
			return "", errors.New("the witness did not cosign with the key that the policy names")
		}
		return line, nil
	case http.StatusConflict:
		size, err := strconv.ParseInt(strings.TrimSpace(string(reply)), 10, 64)
		switch {
		case err != nil || size < 0:
			return "", errors.New("the witness answered 409 without the size of its last tree")
		case size == old:
			return "", errForked
		}
		return "", &conflict{size}
	case http.StatusUnprocessableEntity:
		return "", errForked
	case http.StatusForbidden, http.StatusNotFound:
		return "", fmt.Errorf("the witness does not know this log (%d): ask its operator to register the origin %s with the key %s", status, origin, vkey)
	}
	return "", fmt.Errorf("the witness answered %d: %s", status, address.Quote(string(reply)))
}

// seen asks for the size of the witness's last tree. It names tree as the old one, so the witness learns nothing new.
func (w *witness) seen(ctx context.Context, tree events.Tree, checkpoint string) (int64, error) {
	_, err := w.add(ctx, tree.Size, nil, checkpoint)
	if other, ok := errors.AsType[*conflict](err); ok {
		return other.size, nil
	}
	return tree.Size, err
}
