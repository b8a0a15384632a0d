package audit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/projections"
	"qalsh/stages/policy"
)

// What a decision can rest on that the log does not hold.
const (
	doubtChat  = "its chat's directory"
	doubtLinks = "the device's links and folders at the time"
)

// rehearing is a judgement made now.
type rehearing struct {
	events.Judgement
	rules []string
	// admitted is set if rules admit the request, whatever its price.
	admitted bool
	doubt    string
}

// judge takes a request through the stages that a policy decides, as the
// pipeline does, and looks at no file: every path is taken to be no link.
func judge(p *policy.Policy, request *projections.Request, dir string) (h rehearing) {
	caller, action := request.Arrival.CallerName, request.Action()
	switch {
	case !p.AdmitsCaller(caller):
		h.Refused = events.CodeCaller
		return h
	case !p.Enabled:
		h.Refused = events.CodeDisabled
		return h
	}
	script, refusal := p.Scan(action)
	if refusal != nil {
		h.Refused = refusal.Code
		return h
	}
	if dir == "" && action.Chat != "" {
		h.doubt = doubtChat
	}
	verdict, refusal := p.Judge(policy.Ask{Caller: caller, Action: action, Script: script, Dir: cmp.Or(dir, p.Workdir), RealPath: func(path string) (string, error) {
		h.doubt = cmp.Or(h.doubt, doubtLinks)
		return path, nil
	}})
	if refusal != nil {
		h.Refused = refusal.Code
		return h
	}
	h.rules, h.admitted = verdict.Rules, true
	if h.Refused = overCeiling(p, request, verdict.Price); h.Refused == "" {
		h.Price, h.Manual = verdict.Price, verdict.Manual
	}
	return h
}

func overCeiling(p *policy.Policy, request *projections.Request, price events.Price) events.Code {
	switch quoted := price.Quoted(); {
	case quoted > p.CostCeiling(request.Arrival.CallerName):
		return events.CodeOverMaxCost
	case quoted > request.Arrival.Request.Header.Body.MaxCents:
		return events.CodeOverCeiling
	}
	return ""
}

// logged returns the decision in the log, or false if the request ended before its policy had a say.
func logged(request *projections.Request) (was events.Judgement, judged bool) {
	var refusal events.Refusal
	if request.Outcome.Refusal != nil && !request.Started {
		refusal = *request.Outcome.Refusal
	}
	switch refusal.Code {
	case events.CodeOverMaxCost, events.CodeOverCeiling:
		return events.Judgement{Refused: refusal.Code}, true
	case events.CodeCaller, events.CodeDisabled, events.CodePolicyInvalid, events.CodeMalformed, events.CodeTooLarge,
		events.CodeMetacharacter, events.CodeSyntax, events.CodeNotAllowed, events.CodeDenied, events.CodeTool,
		events.CodeVariable, events.CodePath, events.CodeReadOnly, events.CodeExpansion:
		// The kill switch also stops a request that is waiting for its chat, under a policy that let it in.
		if request.Ruling == nil && (refusal.Code != events.CodeDisabled || refusal.Stage == events.StageAuth) {
			return events.Judgement{Refused: refusal.Code}, true
		}
	default:
	}
	return events.Judgement{Price: request.Price, Manual: request.Parking != nil}, request.Ruling != nil || request.Started
}

// agrees compares a decision with the log's. The terms bind only a request that
// started: one that was judged twice and then refused keeps its first price.
func (h *rehearing) agrees(was events.Judgement, request *projections.Request) bool {
	if request.Ruling == nil {
		return !request.Started && h.Refused == was.Refused
	}
	if !h.admitted || !slices.Equal(h.rules, request.Ruling.Rules) {
		return false
	}
	if !request.Started {
		return was.Refused == "" || h.Refused != ""
	}
	// A policy that changes during a wait cannot lengthen the time limit.
	return h.Refused == "" && was.Price.Flat == h.Price.Flat && was.Price.PerSecond == h.Price.PerSecond &&
		was.Price.Limit <= h.Price.Limit && (!h.Manual || request.Approval != nil)
}

func (r *replayer) rejudge(request *projections.Request) error {
	was, judged := logged(request)
	if !judged {
		r.found.Unjudged++
		return nil
	}
	hash, dir := request.Arrival.Policy, ""
	if request.Ruling != nil {
		hash, dir = request.Ruling.Policy, request.Ruling.Dir
	}
	then, err := r.underItsPolicy(request, was, hash, dir)
	switch {
	case err != nil:
		return err
	case then.agrees(was, request):
		r.found.Followed++
		if !request.Started && was.Refused == "" {
			was = then.Judgement // it ended before the log had all of its terms
		}
	case then.doubt == "":
		return fmt.Errorf("the log has it %s, and policy %.12s has it %s", told(was, rulesOf(request)), hash, told(then.Judgement, then.rules))
	default:
		r.found.Undecided++
		r.note(request, was, then, false)
	}
	if r.draft == nil {
		return nil
	}
	if request.Action().Chat == "" {
		dir = ""
	}
	if now := judge(r.draft, request, dir); differs(was, now.Judgement) {
		r.found.Changed++
		r.note(request, was, now, true)
	}
	return nil
}

func (r *replayer) underItsPolicy(request *projections.Request, was events.Judgement, hash events.Hash, dir string) (rehearing, error) {
	recorded := r.policies.byHash[hash]
	switch {
	case recorded == nil:
		return rehearing{}, fmt.Errorf("it names the policy %.12s, which the log does not hold", hash)
	case !recorded.loaded, recorded.failed && was.Refused == events.CodePolicyInvalid:
		return rehearing{Judgement: events.Judgement{Refused: events.CodePolicyInvalid}}, nil
	}
	p, doubt := r.policies.load(recorded)
	if p == nil {
		return rehearing{Judgement: events.Judgement{Refused: events.CodePolicyInvalid}, doubt: doubt}, nil
	}
	then := judge(p, request, dir)
	// Loading follows the links in a policy's roots, which a line's paths are held to. It also looks up the user's home.
	if aboutPath := was.Refused == events.CodePath || then.Refused == events.CodePath; aboutPath && (request.Action().File == nil || r.State == nil) {
		then.doubt = cmp.Or(then.doubt, doubtLinks)
	}
	return then, nil
}

// differs leaves out what changes nothing for a caller: another reason for a refusal, or another time limit at the same price.
func differs(was, now events.Judgement) bool {
	if was.Refused != "" || now.Refused != "" {
		return (was.Refused == "") != (now.Refused == "")
	}
	return was.Manual != now.Manual || was.Price.PerSecond != now.Price.PerSecond || was.Price.Quoted() != now.Price.Quoted()
}

func (r *replayer) note(request *projections.Request, was events.Judgement, now rehearing, byDraft bool) {
	action := request.Job(request.Outcome.Status, 0).Action
	r.bytes += action.Weight()
	r.changes = append(r.changes, events.Change{
		ID: request.Ref.ID, Caller: request.Arrival.CallerName, Received: request.Received, Action: action,
		Was: was, Now: now.Judgement, ByDraft: byDraft, Doubt: now.doubt,
	})
}

func rulesOf(request *projections.Request) []string {
	if request.Ruling == nil {
		return nil
	}
	return request.Ruling.Rules
}

func told(j events.Judgement, rules []string) string {
	if j.Refused != "" {
		return j.String()
	}
	return fmt.Sprintf("%s, within %s, by [%s]", j, j.Price.Limit.Duration(), text.Visible(strings.Join(rules, "; ")))
}
