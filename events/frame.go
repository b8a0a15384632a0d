package events

import (
	"crypto/ed25519"
	"crypto/sha256"
	"errors"
	"fmt"

	"qalsh/events/codec"
	"qalsh/events/identity"
)

// The frame format and its limits. A full frame stays below NATS's 1 MiB.
const (
	FrameVersion = 1
	// MaxFramePayload is how many bytes of records one frame holds, before sealing.
	MaxFramePayload = 512 << 10
	// MaxFrameLeaves is how many leaves one commit may add to the tree.
	MaxFrameLeaves = 4096
	// MaxCommitBytes bounds a commit's payload, however many frames it spans.
	MaxCommitBytes = 32 << 20
)

const frameLabel = "qalsh v1 frame\x00"

// Frame is one message of a journal. It is stored as its encoding, followed by
// the writer's signature over the SHA-256 of those bytes, which is the frame's
// hash. All but Sealed can be checked without the log key.
type Frame struct {
	Version int64  `json:"version"`
	Log     string `json:"log"` // so that one writer's logs cannot be swapped
	Seq     uint64 `json:"seq"` // from 1
	Prev    Hash   `json:"prev"`
	// Part counts a commit's frames from 0, and More is set on all but its last.
	// Part 0 straight after More means that a crash cut the earlier commit
	// short: its frames stay in the chain, and mean nothing.
	Part int64 `json:"part"`
	More bool  `json:"more"`
	// Leaves are those of the whole commit, and are on its last frame alone.
	Leaves []Hash `json:"leaves"`
	// Sealed is this frame's piece of the payload, bound to Prev. The payload is
	// the commit's encoded records, each after its length in 4 big-endian bytes.
	Sealed []byte `json:"sealed"`
}

// Sign returns the frame as it is stored, and its position.
func (f *Frame) Sign(writer *identity.Secret) ([]byte, Position) {
	body := codec.Encode(f)
	hash := sha256.Sum256(body)
	return append(body, writer.Sign(append([]byte(frameLabel), hash[:]...))...), Position{Seq: f.Seq, Hash: hash}
}

// OpenFrame reads a stored frame, and checks all that needs no other frame.
func OpenFrame(stored []byte, log string, writer identity.Key) (*Frame, Position, error) {
	return readFrame(stored, log, &writer)
}

// ParseFrame is OpenFrame without the check of the signature. Believe the
// frame only once the chain leads from it to one whose signature has been checked.
func ParseFrame(stored []byte, log string) (*Frame, Position, error) {
	return readFrame(stored, log, nil)
}

func readFrame(stored []byte, log string, writer *identity.Key) (*Frame, Position, error) {
	split := len(stored) - ed25519.SignatureSize
	if split <= 0 {
		return nil, Position{}, errors.New("it is too short to be a frame")
	}
	f, err := codec.Decode[Frame](stored[:split])
	if err != nil {
		return nil, Position{}, err
	}
	hash := sha256.Sum256(stored[:split])
	switch {
	case f.Version != FrameVersion:
		err = fmt.Errorf("it has format version %d, and this qalsh reads only version %d", f.Version, FrameVersion)
	case writer != nil && !writer.Verify(append([]byte(frameLabel), hash[:]...), stored[split:]):
		err = errors.New("its signature is not the writer's")
	case f.Log != log:
		err = fmt.Errorf("it belongs to the log %q", f.Log)
	case f.More && len(f.Leaves) > 0:
		err = errors.New("it has leaves and does not end its commit")
	}
	if err != nil {
		return nil, Position{}, err
	}
	return f, Position{Seq: f.Seq, Hash: hash}, nil
}

// Follows checks that the frame is the next in the chain after prev.
func (f *Frame) Follows(prev Position) error {
	switch {
	case f.Seq != prev.Seq+1:
		return fmt.Errorf("frame %d stands in its place", f.Seq)
	case f.Prev != prev.Hash:
		return errors.New("it does not carry the hash of the frame before it")
	}
	return nil
}
