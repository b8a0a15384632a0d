package anchors

import (
	"context"
	"path/filepath"

	"qalsh/events"
	"qalsh/stages/anchors/endpoint"
	"qalsh/stages/anchors/evm"
)

// chain anchors by a transaction whose data is a checkpoint's hash.
type chain struct {
	name   string
	sender *evm.Sender
}

func newChain(spec Spec, dir string) *chain {
	return &chain{name: spec.Name, sender: &evm.Sender{
		Node: evm.Node{URL: endpoint.URL(spec.URL)}, KeyFile: spec.KeyFile, Dir: filepath.Join(dir, spec.Name),
		Confirmations: uint64(spec.Confirmations), GweiPerDay: spec.GweiPerDay,
	}}
}

func (c *chain) Name() string { return c.name }

func (c *chain) Anchor(ctx context.Context, _ events.Tree, checkpoint string, _ func(int64) ([]events.Hash, error)) (events.Anchoring, error) {
	return c.sender.Publish(ctx, checkpoint)
}

func (c *chain) review(ctx context.Context, lost func(events.Anchoring) error) error {
	return c.sender.Review(ctx, lost)
}
