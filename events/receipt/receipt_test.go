package receipt_test

import (
	"math"
	"slices"
	"testing"

	"qalsh/events"
	"qalsh/events/receipt"
)

// corruptions returns a proof with each hash in turn changed and left out, and with one too many.
func corruptions(proof []events.Hash) [][]events.Hash {
	all := [][]events.Hash{append(slices.Clone(proof), events.Hash{}), slices.Insert(slices.Clone(proof), 0, events.Hash{})}
	for i := range proof {
		changed := slices.Clone(proof)
		changed[i][i] ^= 1
		all = append(all, changed, slices.Delete(slices.Clone(proof), i, i+1))
	}
	return all
}

func TestVerifyTakesThePeersProofsAndNoCorruptOne(t *testing.T) {
	transcript := paidRun()
	for size := 1; size <= 13; size++ {
		for index := range size {
			r := logged(t, transcript, index, size)
			result, err := receipt.Verify(r, device.SignKey())
			if err != nil {
				t.Fatalf("entry %d of %d: %v", index, size, err)
			}
			if result.ID != "req-1" || result.Stdout != "héllo\n" || *result.Transcript != transcript.Hash() ||
				result.Anchor.Index != int64(index) || result.Anchor.TreeSize != int64(size) {
				t.Fatalf("entry %d of %d: result %+v at %+v", index, size, result, result.Anchor)
			}
			for _, proof := range corruptions(r.Inclusion) {
				bad := *r
				bad.Inclusion = proof
				_, err := receipt.Verify(&bad, device.SignKey())
				wantError(t, "corrupt proof", err, "altered")
			}
			for _, other := range []int64{-1, r.Index - 1, r.Index + 1, int64(size), math.MaxInt64} {
				bad := *r
				bad.Index = other
				_, err := receipt.Verify(&bad, device.SignKey())
				wantError(t, "wrong index", err, "altered")
			}
		}
	}
}

func TestVerifyRefusesAnotherKeyAndALoggedLie(t *testing.T) {
	_, err := receipt.Verify(logged(t, paidRun(), 2, 5), stranger.SignKey())
	wantError(t, "another key", err, "is not one that device")

	overcharged := paidRun()
	overcharged.Cost++
	_, err = receipt.Verify(logged(t, overcharged, 2, 5), device.SignKey())
	wantError(t, "a lie that the device did log", err, "charged 9 cents")
}

func TestCheckGrowthTakesThePeersProofsAndNoCorruptOne(t *testing.T) {
	const most = 40
	tree, rewritten := peerTree(most, -1, nil), peerTree(most, 0, []byte("rewritten"))
	for to := range most + 1 {
		for from := range to + 1 {
			raw, err := tree.ConsistencyProof(uint64(from), uint64(to))
			if err != nil {
				t.Fatal(err)
			}
			older, newer, proof := headOf(tree, from), headOf(tree, to), hashesOf(raw)
			wantError(t, "honest growth", receipt.CheckGrowth(older, newer, proof), "")
			for _, bad := range corruptions(proof) {
				wantError(t, "corrupt proof", receipt.CheckGrowth(older, newer, bad), "not proved")
			}
			if from > 0 {
				wantError(t, "another past", receipt.CheckGrowth(headOf(rewritten, from), newer, proof), "not proved")
				wantError(t, "another present", receipt.CheckGrowth(older, headOf(rewritten, to), proof), "not proved")
			}
			if from < to {
				wantError(t, "rolled back", receipt.CheckGrowth(newer, older, proof), "shrunk")
			}
		}
	}
	wantError(t, "first contact", receipt.CheckGrowth(events.Tree{}, headOf(tree, 3), nil), "")
}

// Given such a size, tlog would loop for ever.
func TestImpossibleSizesAreRefused(t *testing.T) {
	r, one := logged(t, paidRun(), 0, 2), events.Tree{Size: 1}
	for _, size := range []int64{-1, 1<<62 + 1, math.MaxInt64} {
		tree := events.Tree{Size: size}
		_, err := receipt.OpenCheckpoint(receipt.SignCheckpoint(device, tree), device.SignKey())
		wantError(t, "OpenCheckpoint", err, "no log can have")
		_, err = receipt.ResultIn(r, device.SignKey(), tree, nil)
		wantError(t, "VerifyIn", err, "no log can have")
		wantError(t, "CheckGrowth to", receipt.CheckGrowth(one, tree, r.Inclusion), "no log can have")
		wantError(t, "CheckGrowth from", receipt.CheckGrowth(tree, one, r.Inclusion), "no log can have")
	}
	wantError(t, "the largest size", receipt.CheckGrowth(one, events.Tree{Size: 1 << 62}, r.Inclusion), "not proved")
}

func BenchmarkReceipt(b *testing.B) {
	r, key := logged(b, paidRun(), 99_999, 100_000), device.SignKey()
	tree, err := receipt.OpenCheckpoint(r.Checkpoint, key)
	if err != nil {
		b.Fatal(err)
	}
	message := []byte(r.Checkpoint)
	signature := device.Sign(message)
	for _, step := range []struct {
		name string
		run  func()
	}{
		{"Ed25519Sign", func() { device.Sign(message) }},
		{"SignCheckpoint", func() { receipt.SignCheckpoint(device, tree) }},
		{"Ed25519Verify", func() { key.Verify(message, signature) }},
		{"OpenCheckpoint", func() { _, _ = receipt.OpenCheckpoint(r.Checkpoint, key) }},
		{"ResultIn", func() { _, _ = receipt.ResultIn(r, key, tree, nil) }},
		{"Marshal", func() { receipt.Marshal(r, key) }},
	} {
		b.Run(step.name, func(b *testing.B) {
			for b.Loop() {
				step.run()
			}
		})
	}
}
