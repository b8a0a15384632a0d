// Package receipt signs checkpoints and verifies receipts, offline and trusting
// no device. It also holds the receipt's file format.
//
// A transcript's leaf is tlog.RecordHash of its hash, in an RFC 6962 tree.
// Checkpoints and proofs are in the formats of c2sp.org.
package receipt

import (
	"bytes"
	"fmt"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
	"qalsh/events/identity"
)

// maxTreeSize is the most that tlog can handle: above it, checking a proof never ends.
const maxTreeSize = 1 << 62

// Verify checks a receipt against a device's signing key, and returns its result.
func Verify(r *events.Receipt, device identity.Key) (*events.Result, error) {
	tree, err := OpenCheckpoint(r.Checkpoint, device)
	if err != nil {
		return nil, err
	}
	return ResultIn(r, device, tree, nil)
}

// ResultIn is Verify for a caller that has opened r.Checkpoint already, and got tree.
// own, if not nil, is a header that the caller signed itself, and so need not verify.
func ResultIn(r *events.Receipt, device identity.Key, tree events.Tree, own *events.Signed[events.Header]) (*events.Result, error) {
	hash, err := verifyIn(r, device, tree, own)
	if err != nil {
		return nil, err
	}
	result := r.Transcript.Result(hash, r.Index, tree.Size)
	if err := checkAnchors(r, device, tree, result); err != nil {
		return nil, err
	}
	return result, nil
}

// verifyIn checks a receipt's transcript and its place in tree, and returns its
// hash. It does not look at the anchors.
func verifyIn(r *events.Receipt, device identity.Key, tree events.Tree, own *events.Signed[events.Header]) (events.Hash, error) {
	if err := checkSize(tree); err != nil {
		return events.Hash{}, err
	}
	// First, since a later format's transcript would fail below for a misleading reason.
	check := CheckTranscript
	if request := &r.Transcript.Request; own != nil && own.Body == request.Body && bytes.Equal(own.Signature, request.Signature) {
		check = checkUnsigned
	}
	if err := check(&r.Transcript, device); err != nil {
		return events.Hash{}, err
	}
	hash := r.Transcript.Hash()
	if !includes(tree, r.Index, hash, r.Inclusion) {
		return events.Hash{}, fmt.Errorf("the transcript is not entry %d of the %d that the device signed: it or its proof was altered", r.Index, tree.Size)
	}
	return hash, nil
}

func includes(tree events.Tree, index int64, transcript events.Hash, proof []events.Hash) bool {
	return tlog.CheckRecord(convert[tlog.Hash](proof), tree.Size, tlog.Hash(tree.Root), index, tlog.RecordHash(transcript[:])) == nil
}

// CheckGrowth checks that newer holds all of older, unchanged, and at its start.
func CheckGrowth(older, newer events.Tree, proof []events.Hash) error {
	for _, tree := range []events.Tree{older, newer} {
		if err := checkSize(tree); err != nil {
			return err
		}
	}
	if newer.Size < older.Size {
		return fmt.Errorf("the log has shrunk from %d entries to %d", older.Size, newer.Size)
	}
	if older.Size == 0 && len(proof) == 0 {
		return nil
	}
	if tlog.CheckTree(convert[tlog.Hash](proof), newer.Size, tlog.Hash(newer.Root), older.Size, tlog.Hash(older.Root)) != nil {
		return fmt.Errorf("the log of %d entries is not proved to extend the earlier one of %d", newer.Size, older.Size)
	}
	return nil
}

func checkSize(tree events.Tree) error {
	if tree.Size < 0 || tree.Size > maxTreeSize {
		return fmt.Errorf("no log can have %d entries", tree.Size)
	}
	return nil
}

// convert carries hashes between the types that each library has for them.
func convert[To, From ~[32]byte](hashes []From) []To {
	converted := make([]To, len(hashes))
	for i, hash := range hashes {
		converted[i] = To(hash)
	}
	return converted
}
