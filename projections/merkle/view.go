package merkle

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"golang.org/x/mod/sumdb/tlog"

	"qalsh/events"
)

// edge is the flushed part of a tree, as far as later leaves need it.
type edge struct {
	size    int64   // leaves
	stored  int64   // hashes in the file
	indexes []int64 // where the peaks are stored
	peaks   []tlog.Hash
}

func edgeOf(size int64, peaks []tlog.Hash) edge {
	return edge{size: size, stored: tlog.StoredHashCount(size), indexes: peakIndexes(size), peaks: peaks}
}

// view is a tree at one moment. Nothing that it can reach ever changes, so it needs no lock.
//
// A proof about leaves after the edge takes only the edge and the tail, so it
// reads no disk. Any other is checked against the head before it is returned:
// to a caller, a wrong proof from a decayed file would look like a lying device.
type view struct {
	file    *os.File
	flushed edge
	tail    []tlog.Hash
	head    events.Tree
}

func (v view) at(size int64) (events.Tree, error) {
	switch {
	case size < 0 || size > v.head.Size:
		return events.Tree{}, fmt.Errorf("the log has %d entries, so it never had %d", v.head.Size, size)
	case size == 0:
		return events.Tree{}, nil
	case size == v.head.Size:
		return v.head, nil
	}
	root, err := tlog.TreeHash(size, v)
	if err != nil {
		return events.Tree{}, err
	}
	if size < v.flushed.size {
		proof, err := tlog.ProveTree(v.head.Size, size, v)
		if err != nil {
			return events.Tree{}, err
		}
		if tlog.CheckTree(proof, v.head.Size, tlog.Hash(v.head.Root), size, root) != nil {
			return events.Tree{}, damagedNear(size)
		}
	}
	return events.Tree{Size: size, Root: events.Hash(root)}, nil
}

func (v view) inclusion(index, size int64) ([]events.Hash, error) {
	if index < 0 || index >= size || size > v.head.Size {
		return nil, fmt.Errorf("the log has %d entries, so it cannot prove entry %d of %d", v.head.Size, index, size)
	}
	proof, err := tlog.ProveRecord(size, index, v)
	if err != nil {
		return nil, err
	}
	if index < v.flushed.size {
		leaf, leafErr := v.readStored(tlog.StoredHashIndex(0, index))
		tree, treeErr := v.at(size)
		if err := errors.Join(leafErr, treeErr); err != nil {
			return nil, err
		}
		if tlog.CheckRecord(proof, size, tlog.Hash(tree.Root), index, leaf) != nil {
			return nil, damagedNear(index)
		}
	}
	return exported(proof), nil
}

func (v view) growth(from, to int64) ([]events.Hash, error) {
	if from < 0 || from > to || to > v.head.Size {
		return nil, fmt.Errorf("the log has %d entries, so it cannot prove growth from %d to %d", v.head.Size, from, to)
	}
	if from == 0 || from == to {
		return nil, nil
	}
	proof, err := tlog.ProveTree(to, from, v)
	if err != nil {
		return nil, err
	}
	if from < v.flushed.size {
		older, olderErr := v.at(from)
		newer, newerErr := v.at(to)
		if err := errors.Join(olderErr, newerErr); err != nil {
			return nil, err
		}
		if tlog.CheckTree(proof, to, tlog.Hash(newer.Root), from, tlog.Hash(older.Root)) != nil {
			return nil, damagedNear(from)
		}
	}
	return exported(proof), nil
}

// ReadHashes implements tlog.HashReader.
func (v view) ReadHashes(indexes []int64) ([]tlog.Hash, error) {
	hashes := make([]tlog.Hash, len(indexes))
	for i, index := range indexes {
		var err error
		if index >= v.flushed.stored {
			hashes[i] = v.tail[index-v.flushed.stored]
		} else if peak, ok := slices.BinarySearch(v.flushed.indexes, index); ok {
			hashes[i] = v.flushed.peaks[peak]
		} else if hashes[i], err = v.readStored(index); err != nil {
			return nil, err
		}
	}
	return hashes, nil
}

func (v view) readStored(index int64) (tlog.Hash, error) {
	var hash tlog.Hash
	_, err := v.file.ReadAt(hash[:], index*tlog.HashSize)
	if errors.Is(err, io.EOF) {
		err = fmt.Errorf("%w: it was cut short", ErrDamaged)
	}
	return hash, err
}

func damagedNear(entry int64) error {
	return fmt.Errorf("%w: the hashes around entry %d do not lead to its root", ErrDamaged, entry)
}

func exported(proof []tlog.Hash) []events.Hash {
	hashes := make([]events.Hash, len(proof))
	for i, hash := range proof {
		hashes[i] = events.Hash(hash)
	}
	return hashes
}
