package merkle_test

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/transparency-dev/merkle/proof"
	"github.com/transparency-dev/merkle/rfc6962"
	"github.com/transparency-dev/merkle/testonly"

	"qalsh/events"
	"qalsh/projections/merkle"
)

func leaf(i int64) events.Hash { return sha256.Sum256(fmt.Append(nil, i)) }

// peer is the independent implementation's tree of the first leaves.
type peer struct{ *testonly.Tree }

func newPeer(size int64) peer {
	tree := testonly.New(rfc6962.DefaultHasher)
	for i := range size {
		entry := leaf(i)
		tree.AppendData(entry[:])
	}
	return peer{tree}
}

func (p peer) at(size int64) events.Tree {
	if size == 0 {
		return events.Tree{}
	}
	return events.Tree{Size: size, Root: events.Hash(p.HashAt(uint64(size)))}
}

func raw(hashes []events.Hash) [][]byte {
	var out [][]byte
	for _, hash := range hashes {
		out = append(out, hash[:])
	}
	return out
}

// compare asks for the root at size, and both proofs that lead there from n. It
// fails the test on a wrong answer, and returns the errors.
func (p peer) compare(t *testing.T, tree *merkle.Tree, n, size int64) error {
	t.Helper()
	head, atErr := tree.At(size)
	if atErr == nil && head != p.at(size) {
		t.Errorf("At(%d) = %v", size, head)
	}
	growth, growthErr := tree.Growth(n, size)
	if want, _ := p.ConsistencyProof(uint64(n), uint64(size)); growthErr == nil && !slices.EqualFunc(raw(growth), want, bytes.Equal) {
		t.Errorf("Growth(%d, %d) = %v", n, size, growth)
	}
	if n == size {
		return errors.Join(atErr, growthErr)
	}
	inclusion, inclusionErr := tree.Inclusion(n, size)
	if want, _ := p.InclusionProof(uint64(n), uint64(size)); inclusionErr == nil && !slices.EqualFunc(raw(inclusion), want, bytes.Equal) {
		t.Errorf("Inclusion(%d, %d) = %v", n, size, inclusion)
	}
	return errors.Join(atErr, growthErr, inclusionErr)
}

// compareAll compares every pair of sizes from first on, and returns the last error.
func (p peer) compareAll(t *testing.T, tree *merkle.Tree, first int64) (last error) {
	t.Helper()
	for size := first; size <= tree.Head().Size; size++ {
		for n := first; n <= size; n++ {
			if err := p.compare(t, tree, n, size); err != nil {
				last = err
			}
		}
	}
	return last
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, at events.Tree) *merkle.Tree {
	t.Helper()
	tree, err := merkle.Open(path, at)
	check(t, err)
	return tree
}

func growTo(t *testing.T, tree *merkle.Tree, size int64) {
	t.Helper()
	for i := tree.Head().Size; i < size; i++ {
		if index := tree.Append(leaf(i)); index != i {
			t.Fatalf("leaf %d got index %d", i, index)
		}
	}
}

// flushed returns a tree with size leaves, all in its file.
func flushed(t *testing.T, size int64) (tree *merkle.Tree, path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), "tree")
	tree = open(t, path, events.Tree{})
	growTo(t, tree, size)
	check(t, tree.Flush())
	return tree, path
}

func TestRootsAndProofsAreThePeers(t *testing.T) {
	want := newPeer(41)
	for _, inFile := range []int64{0, 1, 16, 23, 41} {
		tree, _ := flushed(t, inFile)
		growTo(t, tree, 41)
		check(t, want.compareAll(t, tree, 0))
		check(t, tree.Close())
	}
}

func TestThePeerVerifiesEachProofAndNoCorruptOne(t *testing.T) {
	tree, _ := flushed(t, 21)
	defer tree.Close()
	want, hasher := newPeer(21), rfc6962.DefaultHasher
	tamper := func(hashes []events.Hash, err error, verify func([][]byte) error) {
		check(t, err)
		check(t, verify(raw(hashes)))
		for i := range hashes {
			corrupt := raw(hashes)
			corrupt[i][0] ^= 1
			if verify(corrupt) == nil {
				t.Fatalf("hash %d of %v does not matter", i, hashes)
			}
		}
	}
	for size := range uint64(22) {
		for n := range size {
			hashes, err := tree.Inclusion(int64(n), int64(size))
			tamper(hashes, err, func(p [][]byte) error {
				return proof.VerifyInclusion(hasher, n, size, want.LeafHash(n), p, want.HashAt(size))
			})
			hashes, err = tree.Growth(int64(n+1), int64(size))
			tamper(hashes, err, func(p [][]byte) error {
				return proof.VerifyConsistency(hasher, n+1, size, p, want.HashAt(n+1), want.HashAt(size))
			})
		}
	}
}

func TestFrontierHasThePeersRoots(t *testing.T) {
	var frontier merkle.Frontier
	want := newPeer(1100)
	for size := range int64(1100) {
		if got := frontier.Head(); got != want.at(size) {
			t.Fatalf("size %d: %v", size, got)
		}
		frontier.Append(leaf(size))
	}
}

func TestOpenCutsBackToASnapshot(t *testing.T) {
	want := newPeer(20)
	for _, at := range []int64{0, 1, 8, 11, 13} {
		tree, path := flushed(t, at)
		tree.Append(events.Hash{0xff}) // a leaf that the log will not replay
		check(t, tree.Close())

		tree = open(t, path, want.at(at))
		if got := tree.Head(); got != want.at(at) {
			t.Fatalf("opened at %d: %v", at, got)
		}
		growTo(t, tree, 20)
		check(t, tree.Close())

		tree = open(t, path, want.at(20))
		check(t, want.compareAll(t, tree, 0))
		check(t, tree.Close())
	}
}

func TestOpenRefusesAnotherTree(t *testing.T) {
	tree, path := flushed(t, 10)
	check(t, tree.Close())
	want := newPeer(19)
	for _, at := range []events.Tree{want.at(11), want.at(18), want.at(19), {Size: 5, Root: want.at(6).Root}, {Size: -1}, {Size: math.MaxInt64}} {
		if _, err := merkle.Open(path, at); !errors.Is(err, merkle.ErrDamaged) {
			t.Errorf("Open at %v: %v", at, err)
		}
	}
	check(t, open(t, path, want.at(10)).Close()) // a refusal cut nothing
}

func TestADecayedFileNeverGivesAWrongAnswer(t *testing.T) {
	tree, path := flushed(t, 13)
	check(t, tree.Close())
	want := newPeer(13)
	sound, err := os.ReadFile(path)
	check(t, err)
	for offset := 0; offset < len(sound); offset += sha256.Size {
		decayed := slices.Clone(sound)
		decayed[offset] ^= 1
		check(t, os.WriteFile(path, decayed, 0o600))
		tree, err := merkle.Open(path, want.at(13))
		if err == nil {
			err = want.compareAll(t, tree, 0)
			check(t, tree.Close())
		}
		if !errors.Is(err, merkle.ErrDamaged) {
			t.Errorf("hash %d decayed: %v", offset/sha256.Size, err)
		}
	}
}

func TestProofsOfNewLeavesReadNoDisk(t *testing.T) {
	tree, path := flushed(t, 27)
	defer tree.Close()
	growTo(t, tree, 40)
	check(t, os.Truncate(path, 0))
	want := newPeer(40)
	check(t, want.compareAll(t, tree, 27))
	if _, err := tree.Inclusion(3, 40); !errors.Is(err, merkle.ErrDamaged) {
		t.Errorf("an old leaf: %v", err)
	}
}

func TestSizesOutsideTheTreeAreErrors(t *testing.T) {
	tree, _ := flushed(t, 5)
	defer tree.Close()
	for _, pair := range [][2]int64{{-1, 3}, {4, 3}, {0, 6}, {6, 6}, {0, -1}, {1, math.MaxInt64}, {math.MinInt64, 5}} {
		_, inclusionErr := tree.Inclusion(pair[0], pair[1])
		_, growthErr := tree.Growth(pair[0], pair[1])
		if inclusionErr == nil || growthErr == nil {
			t.Errorf("%v: %v, %v", pair, inclusionErr, growthErr)
		}
	}
	for _, size := range []int64{-1, 6, math.MaxInt64} {
		if _, err := tree.At(size); err == nil {
			t.Errorf("At(%d) answered", size)
		}
	}
}

func TestAppendsFlushesAndProofsRunTogether(t *testing.T) {
	const size, rounds = 1000, 10
	tree, path := flushed(t, 0)
	want := newPeer(size)
	var group sync.WaitGroup
	for round := range uint64(rounds) {
		group.Go(func() {
			if err := tree.Flush(); err != nil {
				t.Error(err)
			}
		})
		group.Go(func() {
			random := rand.New(rand.NewPCG(1, round))
			for range 100 {
				head := tree.Head().Size
				if err := want.compare(t, tree, random.Int64N(head+1), head); err != nil {
					t.Error(err)
				}
			}
		})
		for range size / rounds {
			next := tree.Head().Size
			growTo(t, tree, next+1)
			check(t, want.compare(t, tree, next, next+1))
		}
	}
	group.Wait()
	check(t, tree.Close())
	tree = open(t, path, want.at(size))
	defer tree.Close()
	for n := range int64(size) {
		check(t, want.compare(t, tree, n, size))
	}
}
