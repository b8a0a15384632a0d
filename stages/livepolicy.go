package stages

import (
	"qalsh/events"
	"qalsh/stages/policy"
)

// currentPolicy returns the policy as the file has it now. A change is queued
// for the log before any request can be judged by it.
func (p *Pipeline) currentPolicy() *policy.Version {
	if version := p.Policy.Current(); version == p.version.Load() {
		return version
	}
	p.policyMu.Lock()
	defer p.policyMu.Unlock()
	version, last := p.Policy.Current(), p.version.Load()
	if version == last {
		return version
	}
	logged := p.State.Policy()
	if last != nil {
		logged = changeTo(last)
	}
	if change := changeTo(version); change != logged {
		change.Text = version.Text
		p.queue(events.Event{Kind: events.PolicyChanged, Policy: &change})
	}
	if version.Err == nil {
		p.slots.resize(version.Policy.MaxConcurrent)
		p.jobSlots.resize(version.Policy.MaxJobs)
		if p.Runner != nil { // an operator's command pays no fees
			p.anchors.Use(version.Policy.Anchors)
		}
	}
	p.version.Store(version)
	switch {
	case version.Err != nil:
		// What runs goes on: editors pass through an empty file as they save.
		p.Log.Error("the policy does not load; every request is refused until it does", "error", version.Err)
	case !version.Policy.Enabled:
		p.Log.Warn("the policy switches the device off; stopping what runs", "path", version.Path)
		p.haltAll(haltDisabled, everyRequest)
	default:
		p.Log.Info("policy in force", "path", version.Path, "sha256", version.Hash)
	}
	return version
}

// changeTo describes a version as the projection does, without its text.
func changeTo(version *policy.Version) events.PolicyChange {
	change := events.PolicyChange{Hash: version.Hash, Path: version.Path}
	if version.Err != nil {
		change.Error = version.Err.Error()
	}
	return change
}
