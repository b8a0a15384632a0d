package store

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strconv"

	"qalsh/events"
	"qalsh/events/codec"
	"qalsh/events/identity"
)

// A checkpoint file is one line of fixed length: "v1", the size and the root.
const (
	checkpointPrefix = "v1 "
	sizeDigits       = 19
	checkpointBytes  = len(checkpointPrefix) + sizeDigits + 1 + 2*len(events.Hash{}) + 1
)

// Checkpoint is the largest tree of one device's log that an agent has verified.
type Checkpoint struct{ lockedFile }

// NewCheckpoint names the checkpoint of the device with that signing key.
func NewCheckpoint(agentDir string, device identity.Key) *Checkpoint {
	return &Checkpoint{lockedFile{path: filepath.Join(agentDir, "checkpoints", device.Fingerprint()), maxBytes: checkpointBytes}}
}

// Load returns the stored tree: the zero one if none has been seen.
func (c *Checkpoint) Load() (events.Tree, error) {
	return c.Advance(events.Tree{}, events.Tree{})
}

// Advance stores next if it is larger than from, and from is what is stored.
// The caller has proved that next extends from. It returns what is stored afterwards.
func (c *Checkpoint) Advance(from, next events.Tree) (stored events.Tree, err error) {
	err = c.update(func(content []byte) ([]byte, error) {
		var ok bool
		if stored, ok = parseCheckpoint(content); !ok {
			return nil, fmt.Errorf("%s is damaged, so the device's log cannot be checked: pair again with a new invite and `qalsh accept --replace`", c.path)
		}
		if stored != from || next.Size <= from.Size {
			return nil, nil
		}
		stored = next
		return formatCheckpoint(next), nil
	})
	return stored, err
}

// Drop forgets the tree. The file stays, since other processes lock it.
func (c *Checkpoint) Drop() error {
	return c.update(func([]byte) ([]byte, error) { return formatCheckpoint(events.Tree{}), nil })
}

func formatCheckpoint(tree events.Tree) []byte {
	return fmt.Appendf(nil, "%s%0*d %s\n", checkpointPrefix, sizeDigits, tree.Size, tree.Root)
}

func parseCheckpoint(content []byte) (tree events.Tree, ok bool) {
	if neverWritten(content) {
		return tree, true
	}
	rest, ok := bytes.CutPrefix(content, []byte(checkpointPrefix))
	if !ok || len(content) != checkpointBytes {
		return tree, false
	}
	size, err := strconv.ParseUint(string(rest[:sizeDigits]), 10, 63)
	tree.Size = int64(size)
	return tree, err == nil && codec.ParseHex(tree.Root[:], string(rest[sizeDigits+1:len(rest)-1])) == nil
}

// neverWritten also covers the zeros that a power cut can leave in a new file.
func neverWritten(content []byte) bool { return len(bytes.Trim(content, "\x00")) == 0 }
