// Package merkle keeps a device's RFC 6962 tree of transcript hashes, and
// proves what is in it. Its file is a cache, which the execlog can rebuild.
package merkle

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// ErrDamaged means that the file does not hold the tree that it should. Rebuild it.
var ErrDamaged = errors.New("the Merkle tree's file is damaged")

// Tree is a Merkle tree whose hashes lie in one flat file, 64 bytes a leaf.
// Those added since the last Flush stay in memory. It is safe for concurrent use.
type Tree struct {
	flushing sync.Mutex // taken before mu, and held while the file syncs

	mu       sync.Mutex // never held during I/O
	frontier Frontier
	now      view // its head is brought up to date on demand
}

// Open opens or creates the file, cuts it back to the tree at, and checks that
// tree's root. After an error, open it with the zero Tree and append every leaf again.
func Open(path string, at events.Tree) (*Tree, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	t := &Tree{now: view{file: file}}
	if err := t.rewind(at); err != nil {
		return nil, errors.Join(fmt.Errorf("%s: %w", path, err), file.Close())
	}
	return t, nil
}

func (t *Tree) rewind(at events.Tree) error {
	info, err := t.now.file.Stat()
	if err != nil {
		return err
	}
	// The first two tests keep the third from overflowing.
	if room := info.Size() / tlog.HashSize; at.Size < 0 || at.Size > room || tlog.StoredHashCount(at.Size) > room {
		return fmt.Errorf("%w: it is too short for %d entries", ErrDamaged, at.Size)
	}
	t.now.flushed = edgeOf(at.Size, nil)
	for _, index := range t.now.flushed.indexes {
		peak, err := t.now.readStored(index)
		if err != nil {
			return err
		}
		t.now.flushed.peaks = append(t.now.flushed.peaks, peak)
	}
	t.frontier = Frontier{size: at.Size, peaks: slices.Clone(t.now.flushed.peaks)}
	if at.Size > 0 && t.frontier.Head() != at {
		return fmt.Errorf("%w: its first %d entries have another root", ErrDamaged, at.Size)
	}
	return t.now.file.Truncate(t.now.flushed.stored * tlog.HashSize)
}

// Append adds a transcript's hash as the next leaf, and returns its index. It does no I/O.
func (t *Tree) Append(transcript events.Hash) (index int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.frontier.grow(transcript, func(hash tlog.Hash) { t.now.tail = append(t.now.tail, hash) })
	return t.frontier.size - 1
}

// Head returns the tree's size and root, with no I/O. The empty tree is the zero Tree.
func (t *Tree) Head() events.Tree { return t.view().head }

// At returns the tree as it was at an earlier size.
func (t *Tree) At(size int64) (events.Tree, error) { return t.view().at(size) }

// Inclusion proves that leaf index is in the tree of the given size.
func (t *Tree) Inclusion(index, size int64) ([]events.Hash, error) {
	return t.view().inclusion(index, size)
}

// Growth proves that the tree of size to extends that of size from. The proof
// is empty where from is 0, or equals to.
func (t *Tree) Growth(from, to int64) ([]events.Hash, error) { return t.view().growth(from, to) }

func (t *Tree) view() view {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.now.head.Size != t.frontier.size {
		t.now.head = t.frontier.Head()
	}
	return t.now
}

// Flush writes and syncs every leaf appended before the call, and frees their
// memory. Other calls go on meanwhile. After an error it can be tried again.
func (t *Tree) Flush() error {
	t.flushing.Lock()
	defer t.flushing.Unlock()

	t.mu.Lock()
	before, after := t.now, edgeOf(t.frontier.size, slices.Clone(t.frontier.peaks))
	t.mu.Unlock()
	if len(before.tail) == 0 {
		return nil
	}
	data := make([]byte, 0, len(before.tail)*tlog.HashSize)
	for _, hash := range before.tail {
		data = append(data, hash[:]...)
	}
	if _, err := before.file.WriteAt(data, before.flushed.stored*tlog.HashSize); err != nil {
		return err
	}
	if err := before.file.Sync(); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.now.flushed, t.now.tail = after, slices.Clone(t.now.tail[len(before.tail):])
	return nil
}

// Close flushes the tree and closes its file.
func (t *Tree) Close() error { return errors.Join(t.Flush(), t.view().file.Close()) }
