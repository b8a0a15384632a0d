package receipt

import (
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"fmt"

	"github.com/transparency-dev/formats/log"
	"golang.org/x/mod/sumdb/note"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/text"
)

// maxCheckpointBytes leaves room for many cosignatures.
const maxCheckpointBytes = 64 << 10

// origin names a device's log, and the key that signs for it.
func origin(device identity.Key) string { return "qalsh/" + device.Fingerprint() }

// LogKey returns what a witness must be told of a device's log: its origin and its verifier key.
func LogKey(device identity.Key) (name, vkey string) {
	return origin(device), must(note.NewEd25519VerifierKey(origin(device), device[:]))
}

// verifierFor is the device's signing key as a signed note knows it.
func verifierFor(device identity.Key) note.Verifier {
	_, vkey := LogKey(device)
	return must(note.NewVerifier(vkey))
}

// signer stands in for note.NewSigner, which wants the private key as text.
// A checkpoint begins "qalsh/" and all else that the key signs begins
// "qalsh v1 ", so neither can pass for the other.
type signer struct {
	note.Verifier
	device *identity.Secret
}

func (s signer) Sign(message []byte) ([]byte, error) { return s.device.Sign(message), nil }

// checkpointText is the signed part of a checkpoint. The empty tree, which is
// the zero Tree everywhere else, has RFC 6962's root here.
func checkpointText(origin string, tree events.Tree) string {
	if tree.Size == 0 {
		tree.Root = sha256.Sum256(nil)
	}
	return string(log.Checkpoint{Origin: origin, Size: uint64(tree.Size), Hash: tree.Root[:]}.Marshal())
}

// SignCheckpoint returns a C2SP checkpoint of the tree, as a signed note. Sign
// only a tree whose leaves are synced: two that disagree prove that a device lies.
func SignCheckpoint(device *identity.Secret, tree events.Tree) string {
	key := signer{Verifier: verifierFor(device.SignKey()), device: device}
	return string(must(note.Sign(&note.Note{Text: checkpointText(key.Name(), tree)}, key)))
}

// OpenCheckpoint returns the tree that the device signed. Signatures by other
// keys are passed over, unchecked.
func OpenCheckpoint(checkpoint string, device identity.Key) (events.Tree, error) {
	if len(checkpoint) > maxCheckpointBytes || !text.IsSanitised(checkpoint) {
		return events.Tree{}, fmt.Errorf("the checkpoint is not plain text of at most %d bytes", maxCheckpointBytes)
	}
	key := verifierFor(device)
	parsed, _, opened, err := log.ParseCheckpoint([]byte(checkpoint), key.Name(), key)
	if err != nil {
		return events.Tree{}, fmt.Errorf("the checkpoint is not one that device %s signed: %w", device.Fingerprint(), err)
	}
	var tree events.Tree
	if parsed.Size > 0 {
		tree.Size = int64(parsed.Size)
		copy(tree.Root[:], parsed.Hash)
	}
	// The libraries let a number or base64 be spelt in several ways.
	_, err = base64.StdEncoding.Strict().DecodeString(opened.Sigs[0].Base64)
	if err != nil || opened.Text != checkpointText(key.Name(), tree) {
		return events.Tree{}, errors.New("the checkpoint is not in the form that qalsh writes: an origin, a size and a SHA-256 root")
	}
	if err := checkSize(tree); err != nil {
		return events.Tree{}, err
	}
	return tree, nil
}

// must is for calls that fail only on input that this package never gives them.
func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
