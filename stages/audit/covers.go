package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"qalsh/events"
	"qalsh/events/checks"
	"qalsh/events/receipt"
	"qalsh/events/text"
	"qalsh/projections/merkle"
	"qalsh/stages/anchors"
)

// coversKept of each anchor's latest anchorings are remembered, for when a reorganisation undoes the last ones.
const coversKept = 64

// covers holds the anchorings that stand, by anchor, oldest first.
type covers map[string][]*events.Cover

func (c *covers) apply(e *events.Event) {
	if e.Cover == nil {
		return
	}
	if *c == nil {
		*c = covers{}
	}
	name := e.Cover.Anchoring.Name
	kept := slices.DeleteFunc((*c)[name], func(old *events.Cover) bool { return old.Tree == e.Cover.Tree })
	if e.Kind == events.Covered {
		kept = append(kept[max(0, len(kept)+1-coversKept):], e.Cover)
	}
	(*c)[name] = kept
}

func (c covers) latest() (latest []*events.Cover) {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if kept := c[name]; len(kept) > 0 {
			latest = append(latest, kept[len(kept)-1])
		}
	}
	return latest
}

// supplied returns the tree of the source's own checkpoint, and a cover for each of its witnesses.
func (l Log) supplied() (tree events.Tree, cosigned []*events.Cover, err error) {
	if tree, err = receipt.OpenCheckpoint(l.Checkpoint, l.Key); err != nil {
		return tree, nil, err
	}
	for _, vkey := range l.Witnesses {
		witness, err := receipt.ParseWitness(vkey)
		if err == nil {
			_, err = witness.Cosigned(l.Checkpoint)
		}
		if err != nil {
			return tree, nil, err
		}
		cosigned = append(cosigned, &events.Cover{Tree: tree, Anchoring: events.Anchoring{Name: witness.Name(), Checkpoint: l.Checkpoint, Witness: vkey}})
	}
	return tree, cosigned, nil
}

// anchorings checks each that a record has: its signatures, and that its tree is the log's at that size.
func (v *verifier) anchorings(record *events.Record) error {
	for i := range record.Events {
		cover := record.Events[i].Cover
		if v.covers.apply(&record.Events[i]); cover == nil || record.Events[i].Kind != events.Covered {
			continue
		}
		name := text.Quote(cover.Anchoring.Name)
		if err := v.had(cover.Tree); err != nil {
			return fmt.Errorf("anchor %s: %w", name, err)
		}
		v.later(func(*checks.Signatures) error {
			signed, err := receipt.OpenAnchoring(&cover.Anchoring, v.device)
			if err == nil && signed != cover.Tree {
				err = errors.New("its checkpoint is not of the tree that it is said to cover")
			}
			if err != nil {
				return fmt.Errorf("anchor %s: %w", name, err)
			}
			return nil
		})
	}
	return nil
}

// had checks that the leaves so far began with a tree. The stored tree stands in
// for earlier sizes, and Verify ends by showing that it is the rebuilt one.
func (v *verifier) had(tree events.Tree) (err error) {
	then := v.tree.Head()
	if tree.Size > then.Size {
		return fmt.Errorf("its checkpoint has %d entries and the log only %d: the log was cut short", tree.Size, then.Size)
	}
	if tree.Size < then.Size {
		then, err = v.state.Tree.At(tree.Size)
	}
	if err == nil && then != tree {
		return fmt.Errorf("its checkpoint is not of this log's first %d entries: the log was rewritten or forked", tree.Size)
	}
	return err
}

// checkpoint returns a signed one that the log has been found to agree with, if there is any.
func (v *verifier) checkpoint() (string, error) {
	switch {
	case v.Secret != nil:
		return receipt.SignCheckpoint(v.Secret, v.tree.Head()), nil
	case v.Checkpoint == "":
		return "", nil
	}
	tree, _, err := v.supplied()
	if err == nil {
		err = v.had(tree)
	}
	if err != nil {
		return "", fmt.Errorf("the source of the log: %w", err)
	}
	return v.Checkpoint, nil
}

// askAnchors asks each about its latest anchoring. One that gives no verdict is reported, and fails nothing.
func (v *verifier) askAnchors(ctx context.Context) error {
	verdicts := map[string]events.Recheck{}
	judge := func(name string, entries int64, err error) error {
		verdict := events.Recheck{Name: name, Entries: entries, Checked: err == nil}
		if errors.Is(err, anchors.ErrNotAsked) {
			verdict.Reason = err.Error()
		} else if err != nil {
			return fmt.Errorf("anchor %s, when asked again: %w", text.Quote(name), err)
		}
		verdicts[name] = verdict
		return nil
	}
	for _, cover := range v.covers.latest() {
		found, err := anchors.Recheck(ctx, v.Anchors, v.device, &cover.Anchoring)
		if size := v.tree.Head().Size; err == nil && v.State == nil && found.Seen > size { // a copy may just be behind
			err = fmt.Errorf("%w: it has cosigned %d entries, and this copy has %d", anchors.ErrNotAsked, found.Seen, size)
		}
		if err := judge(cover.Anchoring.Name, cover.Tree.Size, err); err != nil {
			return err
		}
	}
	// An owner who cuts the log short cuts off its anchorings too. A witness still knows.
	for _, spec := range v.Anchors {
		verdict, recorded := verdicts[spec.Name]
		if recorded && !verdict.Checked || v.tree.Head().Size == 0 && spec.Key == "" {
			continue
		}
		entries, err := verdict.Entries, error(nil)
		if spec.Key != "" && v.Secret != nil {
			entries, err = anchors.Compare(ctx, spec, v.Secret, v.state.Tree)
		} else if !recorded {
			err = fmt.Errorf("%w: the log has no anchoring by it", anchors.ErrNotAsked)
		}
		if err := judge(spec.Name, entries, err); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(verdicts)) {
		v.report.Anchors = append(v.report.Anchors, verdicts[name])
	}
	return ctx.Err()
}

// find returns the first of the trees that the log never had, or nil.
func (l Log) find(ctx context.Context, trees []events.Tree) (*events.Tree, error) {
	at, err := l.history(ctx, trees)
	if err != nil {
		return nil, err
	}
	for _, tree := range trees {
		if then, err := at(tree.Size); err != nil {
			return nil, err
		} else if then != tree {
			return &tree, nil
		}
	}
	return nil, nil
}

// history gives the log's tree at each of those sizes, or the zero Tree if it never had so many leaves.
func (l Log) history(ctx context.Context, trees []events.Tree) (at func(size int64) (events.Tree, error), err error) {
	if l.State != nil {
		return func(size int64) (events.Tree, error) {
			if size < 0 || size > l.State.Tree.Head().Size {
				return events.Tree{}, nil
			}
			return l.State.Tree.At(size)
		}, nil
	}
	wanted := map[int64]events.Tree{}
	for _, tree := range trees {
		wanted[tree.Size] = events.Tree{}
	}
	var frontier merkle.Frontier
	var size int64
	return func(size int64) (events.Tree, error) { return wanted[size], nil }, l.Commits(ctx, false, func(commit *events.Commit) error {
		for i := range commit.Records {
			for _, leaf := range commit.Records[i].Leaves() {
				frontier.Append(leaf)
				size++
				if _, is := wanted[size]; is {
					wanted[size] = frontier.Head()
				}
			}
		}
		return nil
	})
}
