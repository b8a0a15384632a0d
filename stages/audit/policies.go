package audit

import (
	"crypto/sha256"
	"errors"
	"fmt"

	"qalsh/events"
	"qalsh/stages/policy"
)

// policiesKept of the latest texts are held. A request that outlasts so many edits is left in doubt.
const policiesKept = 64

// policies are those that a log has recorded so far.
type policies struct {
	host   policy.Host
	byHash map[events.Hash]*recorded
	order  []*recorded
}

// recorded is a policy's text. The same text can load at one time and not at another.
type recorded struct {
	change         *events.PolicyChange // nil once it has been dropped
	loaded, failed bool
	policy         *policy.Policy
	err            error
}

func (p *policies) add(change *events.PolicyChange) error {
	if change.Error == "" && sha256.Sum256([]byte(change.Text)) != change.Hash {
		return errors.New("the policy's text does not have its hash")
	}
	if p.byHash == nil {
		p.byHash = map[events.Hash]*recorded{}
	}
	r := p.byHash[change.Hash]
	if r == nil {
		r = &recorded{}
		p.byHash[change.Hash] = r
	}
	if change.Error != "" {
		r.failed = true
		return nil
	}
	if r.change == nil {
		p.order = append(p.order, r)
	}
	r.change, r.loaded, r.policy, r.err = change, true, nil, nil
	if len(p.order) > policiesKept {
		// The one in force may be an old text that came back.
		if p.order[0] == r {
			p.order = append(p.order[1:], r)
		}
		p.order[0].change, p.order[0].policy, p.order = nil, nil, p.order[1:]
	}
	return nil
}

// load returns a policy that once loaded, or says why it cannot be had now.
func (p *policies) load(r *recorded) (_ *policy.Policy, doubt string) {
	if r.change == nil {
		return nil, fmt.Sprintf("a policy that %d others have replaced since", policiesKept)
	}
	if r.policy == nil && r.err == nil {
		r.policy, r.err = policy.Parse(r.change.Path, []byte(r.change.Text), p.host)
	}
	if r.err != nil {
		return nil, "the machine or the release of its time, as its policy does not load here and now"
	}
	return r.policy, ""
}
