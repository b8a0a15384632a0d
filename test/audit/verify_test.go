package audit_test

import (
	"bytes"
	"slices"
	"testing"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections"
	"qalsh/projections/merkle"
)

var verify = events.AuditOrder{Verify: true}

func TestAGenuineLogVerifiesWithNoDevice(t *testing.T) {
	reply, err := ask(t, copyOf(t).source(t), verify)
	must(t, err)
	if r := reply.Report; r.Requests != 7 || r.Refusals != 1 || r.Captured != 13 || r.Unpaid != 0 || r.Open != 0 {
		t.Errorf("got %+v", r)
	}
}

func TestChangedFramesAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		change func([][]byte) [][]byte
		want   string
	}{
		"edit": {func(f [][]byte) [][]byte {
			f[5] = bytes.Clone(f[5])
			f[5][len(f[5])/2] ^= 1
			return f
		}, "frame 6"},
		"drop":     {func(f [][]byte) [][]byte { return slices.Delete(f, 5, 6) }, "frame 6"},
		"reorder":  {func(f [][]byte) [][]byte { f[5], f[6] = f[6], f[5]; return f }, "frame 6"},
		"truncate": {func(f [][]byte) [][]byte { return f[:len(f)-2] }, "cut short"},
	} {
		t.Run(name, func(t *testing.T) {
			h := copyOf(t)
			h.frames = c.change(h.frames)
			_, err := ask(t, h.source(t), verify)
			failsWith(t, err, c.want)
		})
	}
}

// rehash makes a request's leaf and claim agree with its events again.
func (f forged) rehash(id string) forged {
	var request projections.Request
	for _, record := range f.only(id) {
		for i := range record.Events {
			request.Apply(&record.Events[i])
		}
	}
	if request.Leaf.Hash = request.Transcript().Hash(); request.Settlement != nil {
		request.Settlement.Claim.Body.Transcript = request.Leaf.Hash
	}
	return f
}

func (f forged) only(id string) forged {
	return slices.DeleteFunc(slices.Clone(f), func(r events.Record) bool { return r.Ref.ID != id })
}

func (f forged) without(id string) forged {
	return slices.DeleteFunc(slices.Clone(f), func(r events.Record) bool { return r.Ref.ID == id })
}

func (f forged) tree(size int64) events.Tree {
	var tree merkle.Frontier
	for _, record := range f {
		for _, leaf := range record.Leaves() {
			if tree.Head().Size < size {
				tree.Append(leaf)
			}
		}
	}
	return tree.Head()
}

func (f forged) covered(t *testing.T, tree events.Tree) forged {
	witness, checkpoint := identity.NewSecret(), receipt.SignCheckpoint(copyOf(t).device, tree)
	anchoring := events.Anchoring{Name: "w", Witness: receipt.WitnessKey("w", witness.SignKey()), Checkpoint: checkpoint + receipt.Cosign(witness, "w", checkpoint, events.Now())}
	return append(f, events.Record{Events: []events.Event{{Kind: events.Covered, At: events.Now(), Cover: &events.Cover{Tree: tree, Anchoring: anchoring}}}})
}

func TestAnOwnerWhoSignsAForgedLogIsCaught(t *testing.T) {
	for name, c := range map[string]struct {
		forge func(forged) forged
		want  []string
	}{
		"output": {func(f forged) forged {
			f.event("two", events.Sanitised).Output.Stdout, f.event("four", events.Sanitised).Output.Stdout = "x", "x"
			return f
		}, []string{"request two", "do not add up"}},
		"command": {func(f forged) forged {
			f.event("two", events.Received).Arrival.Request.Action.Argv[1] = "x"
			return f.rehash("two")
		}, []string{"request two", "not the one that its caller signed"}},
		"signature before a fault that is found sooner": {func(f forged) forged {
			f.event("two", events.Received).Arrival.Request.Header.Signature[3] ^= 1
			f.event("four", events.Held).Entry.Voucher = nil
			return f.rehash("two")
		}, []string{"request two", "not signed by its caller"}},
		"voucher": {func(f forged) forged {
			f.event("three", events.Held).Entry.Voucher.Signature[40] ^= 1
			return f
		}, []string{"request three", "no voucher"}},
		"capture": {func(f forged) forged {
			entry := f.event("two", events.Settled).Entry
			entry.Cents, entry.Claim.Body.Cents = 1, 1
			return f
		}, []string{"request two", "captured"}},
		"approval": {func(f forged) forged {
			*f.event("late", events.Approved) = events.Event{Kind: events.Scanned}
			return f.rehash("late")
		}, []string{"request late", "without passing every stage"}},
		"twice":      {func(f forged) forged { return append(f, f.only("one")...) }, []string{"request one", "more than once"}},
		"no outcome": {func(f forged) forged { f.event("two", events.Finished).Outcome = nil; return f }, []string{"request two", "malformed"}},
		"drop":       {func(f forged) forged { return f.without("no") }, []string{"cut short"}},
		"reorder":    {func(f forged) forged { return append(f.without("no"), f.only("no")...) }, []string{"forked"}},
		"fork": {func(f forged) forged {
			f.event("two", events.Sanitised).Output.Stdout = "x"
			return f.rehash("two")
		}, []string{"forked"}},
		"an early anchoring of a fork": {func(f forged) forged {
			return f.covered(t, f.without("one").tree(3)).covered(t, f.tree(7))
		}, []string{"anchor w", "first 3 entries"}},
		"cosignature": {func(f forged) forged {
			f = f.covered(t, f.tree(3))
			f.event("", events.Covered).Cover.Anchoring.Witness = receipt.WitnessKey("w", identity.NewSecret().SignKey())
			return f
		}, []string{"anchor w", "no valid cosignature"}},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := ask(t, c.forge(copyOf(t).records(t)).source(t), verify)
			failsWith(t, err, c.want...)
		})
	}
}

func TestAnAnchorThatCannotBeAskedIsReported(t *testing.T) {
	f := copyOf(t).records(t)
	source := f.covered(t, f.tree(3)).source(t)
	reply, err := ask(t, source, verify)
	must(t, err)
	if a := reply.Report.Anchors; len(a) != 1 || a[0].Checked || a[0].Entries != 3 || a[0].Reason == "" {
		t.Errorf("got %+v", a)
	}
	reply, err = ask(t, source, events.AuditOrder{})
	must(t, err)
	for _, row := range reply.Rows {
		if (row.Anchor != nil) != (row.Index < 3) {
			t.Errorf("row %d has the anchor %+v", row.Index, row.Anchor)
		}
	}
}

func TestTreesAreFoundWithNoIndex(t *testing.T) {
	f := copyOf(t).records(t)
	fork, longer := f.without("one").tree(4), events.Tree{Size: 8, Root: events.Hash{1}}
	for _, absent := range []*events.Tree{nil, &fork, &longer} {
		trees := []events.Tree{f.tree(7), f.tree(1), f.tree(4)}
		if absent != nil {
			trees = append(trees, *absent)
		}
		reply, err := ask(t, f.source(t), events.AuditOrder{Find: trees})
		must(t, err)
		if (reply.Absent == nil) != (absent == nil) || absent != nil && *reply.Absent != *absent {
			t.Errorf("got %v, want %v", reply.Absent, absent)
		}
	}
}
