package stages

import (
	"qalsh/events"
	"qalsh/stages/policy"
)

// whitelist finds the rules that admit the request. A verdict can depend on
// the directory, so a request in a chat first waits for its turn there.
func (p *Pipeline) whitelist(r *request) *events.Refusal {
	if refusal := p.enterChat(r); refusal != nil {
		return refusal
	}
	return r.judge()
}

func (r *request) judge() *events.Refusal {
	verdict, refusal := r.version.Policy.Judge(r.ask())
	if refusal != nil {
		return refusal
	}
	r.verdict = verdict
	r.note(events.Event{Kind: events.Whitelisted, Ruling: &events.Ruling{Policy: r.version.Hash, Rules: verdict.Rules, Dir: r.shell.Dir}})
	return nil
}

func (r *request) ask() policy.Ask {
	return policy.Ask{Caller: r.caller.Name, Action: r.Action(), Script: r.script, Dir: r.shell.Dir, RealPath: r.version.Policy.RealPath}
}

// judgeAgain holds a request that has waited to the policy as it is now. What
// the caller agreed to pay, and whether a person has seen it, cannot change.
func (p *Pipeline) judgeAgain(r *request) *events.Refusal {
	judgedBy := r.Ruling.Policy
	r.version = p.currentPolicy()
	if refusal := through(r, p.standingOf, p.scan, (*request).judge); refusal != nil {
		return refusal
	}
	agreed, price := r.Price, r.verdict.Price
	dearer := price.Flat > agreed.Flat || price.PerSecond > agreed.PerSecond
	if dearer || r.verdict.Manual && r.Approval == nil || judgedBy != r.version.Hash && !r.version.Policy.Keeps(r.caller.Name, r.shell) {
		return events.Refuse(events.StageWhitelist, events.CodePolicyChanged,
			"the policy changed while the request waited: it now costs more, needs approval, or may not run in that directory or with those variables; send it again with a new id")
	}
	price.Limit = min(price.Limit, agreed.Limit)
	if refusal := r.checkPrice(price); refusal != nil {
		return refusal
	}
	if price != agreed {
		r.note(events.Event{Kind: events.Quoted, Price: &price})
	}
	return nil
}
