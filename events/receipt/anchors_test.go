package receipt_test

import (
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/events/receipt"
)

const witnessName = "witness.test/w"

var (
	witnessKey = receipt.WitnessKey(witnessName, stranger.SignKey())
	someTx     = "0x" + strings.Repeat("ab", 32)
)

// anchored is leaf 2 of 5, cosigned at that size, and on a chain at size 9.
func anchored(t *testing.T) *events.Receipt {
	r, later := logged(t, paidRun(), 2, 5), logged(t, paidRun(), 2, 9)
	r.Anchors = []events.Anchoring{
		{Name: witnessName, Checkpoint: r.Checkpoint + receipt.Cosign(stranger, witnessName, r.Checkpoint, noon), Witness: witnessKey},
		{Name: "evm", Checkpoint: later.Checkpoint, Inclusion: later.Inclusion, Chain: &events.ChainAnchor{ChainID: 1, Tx: someTx, Block: 7}},
	}
	return r
}

func anchorOf(t *testing.T, r *events.Receipt) *events.Anchor {
	t.Helper()
	parsed, key, err := receipt.Parse(receipt.Marshal(r, device.SignKey()))
	if err != nil {
		t.Fatal(err)
	}
	result, err := receipt.Verify(parsed, key)
	if err != nil {
		t.Fatal(err)
	}
	return result.Anchor
}

func TestAnchorsFillTheResult(t *testing.T) {
	r := anchored(t)
	a := anchorOf(t, r)
	if a.State != events.AnchorDone || !slices.Equal(a.Cosigners, []string{witnessKey}) || a.Trusted != nil || *a.AnchorTx != someTx || *a.TxChecked {
		t.Errorf("anchor %+v", a)
	}
	pending, failed := events.Awaited{Name: "p", State: events.AnchorPending}, events.Awaited{Name: "f", State: events.AnchorFailed, Reason: "down"}
	r.Awaited = []events.Awaited{pending}
	if a := anchorOf(t, r); a.State != events.AnchorPending || a.Warnings() != nil {
		t.Errorf("anchor %+v", a)
	}
	r.Awaited = []events.Awaited{failed, pending}
	if a := anchorOf(t, r); a.State != events.AnchorFailed || len(a.Warnings()) != 1 {
		t.Errorf("anchor %+v", a)
	}
}

func TestOnlyANamedKeyIsTrusted(t *testing.T) {
	namesake := receipt.WitnessKey(witnessName, caller.SignKey())
	a := anchorOf(t, anchored(t))
	if missing := receipt.Trust(a, witnessKey, namesake); !slices.Equal(missing, []string{namesake}) || !slices.Equal(a.Trusted, []string{witnessKey}) {
		t.Errorf("missing %v, trusted %v", missing, a.Trusted)
	}
	if receipt.Expect(a, witnessKey); a.State != events.AnchorDone {
		t.Errorf("anchor %+v", a)
	}
	if receipt.Expect(a, namesake); a.State != events.AnchorFailed || len(a.Warnings()) != 1 {
		t.Errorf("anchor %+v", a)
	}
}

func TestABadAnchorFailsTheReceipt(t *testing.T) {
	without := logged(t, crowdedRun(), 2, 5).Checkpoint
	for name, c := range map[string]struct {
		edit func(r *events.Receipt, witness, chain *events.Anchoring)
		want string
	}{
		"no cosignature": {func(r *events.Receipt, w, _ *events.Anchoring) { w.Checkpoint = r.Checkpoint }, "no valid cosignature"},
		"another's key": {func(_ *events.Receipt, w, _ *events.Anchoring) {
			w.Witness = receipt.WitnessKey(witnessName, caller.SignKey())
		}, "no valid cosignature"},
		"a line from another checkpoint": {func(r *events.Receipt, w, _ *events.Anchoring) {
			w.Checkpoint = r.Checkpoint + receipt.Cosign(stranger, witnessName, without, noon)
		}, "no valid cosignature"},
		"a history without the leaf": {func(_ *events.Receipt, w, _ *events.Anchoring) {
			w.Checkpoint = without + receipt.Cosign(stranger, witnessName, without, noon)
		}, "not entry 2"},
		"a bad proof": {func(_ *events.Receipt, _, c *events.Anchoring) { c.Inclusion[0][0]++ }, "not entry 2"},
		"no proof":    {func(_ *events.Receipt, _, c *events.Anchoring) { c.Inclusion = nil }, "not entry 2"},
		"another log": {func(_ *events.Receipt, _, c *events.Anchoring) {
			c.Checkpoint = receipt.SignCheckpoint(stranger, events.Tree{})
		}, "not one that device"},
		"a bad tx":   {func(_ *events.Receipt, _, c *events.Anchoring) { c.Chain.Tx = someTx[:9] + "\x1b" + someTx[10:] }, "hex digits"},
		"nobody":     {func(_ *events.Receipt, _, c *events.Anchoring) { c.Chain = nil }, "either"},
		"a bad name": {func(_ *events.Receipt, w, _ *events.Anchoring) { w.Name = "a\nb" }, "plain text"},
		"a false state": {func(r *events.Receipt, _, _ *events.Anchoring) {
			r.Awaited = []events.Awaited{{Name: "a", State: events.AnchorDone}}
		}, "pending or failed"},
		"a bad reason": {func(r *events.Receipt, _, _ *events.Anchoring) {
			r.Awaited = []events.Awaited{{Name: "a", State: events.AnchorFailed, Reason: "\x1b[2J"}}
		}, "plain text"},
		"too many": {func(r *events.Receipt, _, _ *events.Anchoring) {
			r.Anchors = slices.Repeat(r.Anchors, receipt.MaxAnchors)
		}, "at most"},
	} {
		r := anchored(t)
		c.edit(r, &r.Anchors[0], &r.Anchors[1])
		_, err := receipt.Verify(r, device.SignKey())
		wantError(t, name, err, c.want)
	}
}

func TestParseWitness(t *testing.T) {
	_, logKey := receipt.LogKey(device.SignKey())
	for vkey, want := range map[string]string{witnessKey: "", "": "NAME+HASH", "a b" + witnessKey: "NAME+HASH", "x" + witnessKey: "own hash", logKey: "type 4"} {
		_, err := receipt.ParseWitness(vkey)
		wantError(t, vkey, err, want)
	}
}
