package audit

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"qalsh/events"
	"qalsh/projections"
	"qalsh/stages/policy"
)

// replayer folds the log into a state of its own, and judges each request again.
type replayer struct {
	Log
	rebuilt  *projections.State
	execlog  projections.Execlog
	policies policies
	draft    *policy.Policy
	changes  []events.Change
	bytes    int
	found    events.Replayed
}

func (l Log) replay(ctx context.Context, draft *events.PolicyChange, send func(*events.Reply) error) (err error) {
	r := &replayer{Log: l, policies: policies{host: l.Host}}
	if draft != nil {
		if r.draft, err = policy.Parse(draft.Path, []byte(draft.Text), l.Host); err != nil {
			return fmt.Errorf("the policy to try does not load: %w", err)
		}
	}
	var live projections.Digest
	if l.State != nil {
		if live, err = l.State.Digest(); err != nil {
			return err
		}
	}
	if r.rebuilt, err = projections.Scratch(); err != nil {
		return err
	}
	defer r.rebuilt.Close()
	flush := func() error {
		changes := r.changes
		if r.changes, r.bytes = nil, 0; len(changes) == 0 {
			return nil
		}
		return send(&events.Reply{Changes: changes})
	}
	// The state takes a commit just before readers can, so a live log is followed up to it.
	err = l.Commits(ctx, live.Position.Seq > 0, func(commit *events.Commit) error {
		err := r.commit(commit)
		if err == nil && (len(r.changes) >= batchItems || r.bytes >= batchBytes) {
			err = flush()
		}
		if err == nil && l.State != nil && commit.Last.Seq >= live.Position.Seq {
			return errEnough
		}
		return err
	})
	if err != nil && !errors.Is(err, errEnough) {
		return err
	}
	if l.State != nil {
		if r.found.Compared, err = r.compare(live); err != nil {
			return err
		}
	}
	if err := flush(); err != nil {
		return err
	}
	return send(&events.Reply{Replayed: &r.found})
}

func (r *replayer) commit(commit *events.Commit) error {
	r.found.Frames = commit.Last.Seq
	for i := range commit.Records {
		if err := r.record(&commit.Records[i]); err != nil {
			return place{commit.First, commit.Records[i].Ref.ID}.locate(err)
		}
	}
	return r.rebuilt.Apply(commit)
}

func (r *replayer) record(record *events.Record) error {
	for i := range record.Events {
		if change := record.Events[i].Policy; change != nil {
			r.found.Policies++
			if err := r.policies.add(change); err != nil {
				return err
			}
		}
	}
	request, err := r.execlog.Apply(record)
	if err != nil || request == nil || request.Leaf == nil {
		return err
	}
	return r.rejudge(request)
}

func (r *replayer) compare(live projections.Digest) (equal []string, err error) {
	rebuilt, err := r.rebuilt.Digest()
	if err != nil {
		return nil, err
	}
	if rebuilt.Position != live.Position {
		return nil, fmt.Errorf("the live state comes from another frame %d than the log's: %s", live.Position.Seq, rebuildCache)
	}
	all := maps.Clone(live.Parts)
	maps.Copy(all, rebuilt.Parts)
	names := slices.Sorted(maps.Keys(all))
	for _, name := range names {
		if live.Parts[name] != rebuilt.Parts[name] {
			return nil, fmt.Errorf("the live state differs from the log in its %s, as of frame %d: %s", name, live.Position.Seq, rebuildCache)
		}
	}
	return names, nil
}
