package stages

import (
	"context"

	"qalsh/events"
	"qalsh/events/identity"
	"qalsh/events/receipt"
	"qalsh/projections"
	"qalsh/stages/anchors"
)

// anchor hashes the transcript. The hash joins the tree when settle commits it.
func (p *Pipeline) anchor(r *request) {
	r.Leaf = &events.Leaf{Salt: identity.RandomKey()}
	r.Leaf.Hash = r.Transcript().Hash()
	r.note(events.Event{Kind: events.Anchored, Leaf: r.Leaf})
}

func (p *Pipeline) newAnchors() *anchors.Set {
	var hub anchors.Anchor
	if p.uplink != nil {
		hub = p.uplink
	}
	return anchors.New(anchors.Config{
		Device: p.Self.SignKey(), State: p.State, Hub: hub, Dir: p.AnchorDir, Log: p.Log,
		Sign: func() (events.Tree, string) {
			head := p.signedHead()
			return head.tree, head.note
		},
		Record: func(e events.Event) error { return p.queue(e)() },
	})
}

// AwaitAnchors returns once each anchor that is waited for covers an ended request, or has failed to.
func (p *Pipeline) AwaitAnchors(ctx context.Context, request *projections.Request) {
	p.anchors.Wait(ctx, request.Index)
}

type checkpoint struct {
	tree events.Tree
	note string
}

// signedHead signs the committed tree, once for all the answers that share it.
func (p *Pipeline) signedHead() *checkpoint {
	head := p.State.Head()
	if last := p.checkpoint.Load(); last != nil && last.tree == head {
		return last
	}
	signed := &checkpoint{tree: head, note: receipt.SignCheckpoint(p.Self, head)}
	p.checkpoint.Store(signed)
	return signed
}

// Answer makes an ended request's receipt, with proof that the log extends the
// tree of size from. It also returns the size of the receipt's tree.
func (p *Pipeline) Answer(request *projections.Request, from int64) (*events.Answer, int64, error) {
	head := p.signedHead()
	inclusion, err := p.State.Tree.Inclusion(request.Index, head.tree.Size)
	if err != nil {
		return nil, 0, err
	}
	growth, err := p.Prove(from, head.tree.Size)
	if err != nil {
		return nil, 0, err
	}
	answer := &events.Answer{
		Receipt: events.Receipt{Transcript: *request.Transcript(), Index: request.Index, Inclusion: inclusion, Checkpoint: head.note},
		Growth:  *growth,
	}
	return answer, head.tree.Size, p.anchors.Attach(&answer.Receipt, head.tree)
}

// Prove shows that the tree of size to extends that of size from.
func (p *Pipeline) Prove(from, to int64) (*events.Growth, error) {
	if from < 0 || from > to || to > p.State.Tree.Head().Size {
		return nil, faultDiverged
	}
	hashes, err := p.State.Tree.Growth(from, to)
	return &events.Growth{From: from, Hashes: hashes}, err
}

// CheckSeen refuses a caller that has seen a history which this log lacks: the
// lost part may hold ids that must not run again.
func (p *Pipeline) CheckSeen(seen events.Tree) error {
	head := p.State.Tree.Head()
	if seen.Size == 0 || seen == head {
		return nil
	}
	if seen.Size < 0 || seen.Size > head.Size {
		return faultDiverged
	}
	then, err := p.State.Tree.At(seen.Size)
	if err == nil && then != seen {
		return faultDiverged
	}
	return err
}
