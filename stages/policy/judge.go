package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/runner/files"
	"qalsh/runner/shell"
)

// maxRulesNamed bounds the labels in a Verdict, which every receipt carries.
const maxRulesNamed = 16

// Ask is a request that has passed Scan.
type Ask struct {
	Caller string
	Action *events.Action
	Script *line.Script
	// Dir is the chat's directory, or else Workdir.
	Dir string
	// RealPath follows links as filepath.EvalSymlinks does. If it is nil, paths are judged by their names alone.
	RealPath func(string) (string, error)
}

// Verdict is the terms on which a request may run.
type Verdict struct {
	// Rules name what admitted it, each with its line in the policy.
	Rules []string
	// Price.Limit is the time limit.
	Price     events.Price
	Manual    bool
	MaxOutput int64
	Truncate  bool
	Mode      shell.Mode
	// Argv is set if the request runs as an argv, as a line does under shell: off.
	Argv []string
	// Scope is the files that a line or file operation may touch. It is
	// Policy.Scope, and the folder of a rule such as `cd /srv/app && git pull`.
	Scope files.Scope

	script *line.Script
	// steps is what each command of the line was priced at, and lists the rules that admitted it whole.
	steps []need
	lists []*rule
}

// judging is one request being judged.
type judging struct {
	Ask
	policy *Policy
	limits *callerLimits
	scope  files.Scope
	labels []string
}

func (p *Policy) begin(ask Ask) (*judging, *events.Refusal) {
	j := &judging{Ask: ask, policy: p, limits: p.limitsOf(ask.Caller), scope: p.Scope(ask.Caller)}
	if refusal := p.closedTo(ask.Caller); refusal != nil {
		return nil, refusal
	}
	if tool := ask.Action.Tool(); !p.Allows(ask.Caller, tool) {
		return nil, refuse(events.CodeTool, "%s does not have the tool %s on this device; it has %s",
			ask.Caller, tool, cmp.Or(strings.Join(toolNames(j.limits.tools), ", "), "none"))
	}
	return j, nil
}

// closedTo returns the refusal that every request of a caller would get, or nil.
func (p *Policy) closedTo(caller string) *events.Refusal {
	switch {
	case !p.Enabled:
		return events.Refuse(events.StageAuth, events.CodeDisabled, "the device's operator has switched it off (enabled: false)")
	case !p.AdmitsCaller(caller):
		return events.Refuse(events.StageAuth, events.CodeCaller, "%s is not among this device's allowed_callers", caller)
	}
	return nil
}

func refuse(code events.Code, format string, args ...any) *events.Refusal {
	return events.Refuse(events.StageWhitelist, code, format, args...)
}

// asLine reports whether the request runs in a shell of some kind.
func (j *judging) asLine() bool { return j.Action.Line != "" && j.policy.shell != shellOff }

func (j *judging) cite(label string) {
	if len(j.labels) < maxRulesNamed && !slices.Contains(j.labels, label) {
		j.labels = append(j.labels, label)
	}
}

// Judge decides whether a request may run, and on what terms. A line's words
// that are not known yet pass if some value could, and JudgeStep sees them again.
func (p *Policy) Judge(ask Ask) (*Verdict, *events.Refusal) {
	j, refusal := p.begin(ask)
	if refusal != nil {
		return nil, refusal
	}
	v := &Verdict{Mode: p.mode(ask.Caller)}
	var n need
	switch {
	case ask.Action.File != nil:
		n, refusal = j.judgeFile()
	case len(ask.Action.Argv) > 0:
		n, refusal = j.judgeArgv(v, newCommand(ask.Action.Argv, nil, ""))
	default:
		n, refusal = j.judgeLine(v)
	}
	if refusal != nil {
		return nil, refusal
	}
	limit := events.MillisOf(n.usual)
	if asked := ask.Action.Timeout; asked > 0 {
		limit = min(asked, events.MillisOf(n.runtime))
	}
	v.Rules, v.Scope = j.labels, j.scope
	v.Price = events.Price{Flat: n.flat, PerSecond: n.perSecond, Limit: limit}
	v.Manual, v.MaxOutput, v.Truncate = n.manual, n.output, n.onCap == capTruncate
	return v, nil
}

func (j *judging) judgeArgv(v *Verdict, c *command) (need, *events.Refusal) {
	v.Argv, c.dir, c.input = c.words, cmp.Or(j.Dir, j.policy.Workdir), hasStdin(j.Action)
	return j.judgeAlone(c, nil)
}

func (j *judging) judgeFile() (need, *events.Refusal) {
	p, op := j.policy, j.Action.File
	dir := ""
	if j.Action.Chat != "" {
		dir = j.Dir
	}
	abs, refusal := j.scope.Resolve(dir, op.Path)
	if refusal == nil {
		refusal = j.scope.Admits(abs, op.Verb.Changes())
	}
	if refusal != nil {
		return need{}, refusal
	}
	key := "read"
	if !covers(p.scope.Read, abs) || op.Verb.Changes() {
		key = "write"
	}
	j.cite(fmt.Sprintf("line %d: files.%s", p.lines["files"], key))
	t := terms{flat: p.terms.flat, output: cmp.Or(p.terms.output, defaultFileBytes), onCap: capTruncate}
	if j.Action.IsCopy() {
		t.runtime = p.jobRuntime
	}
	return j.needFor(t), nil
}

// JudgeStep judges one command of an admitted line just before it starts, with
// its real words and directory. It may need no more than the verdict gave.
func (p *Policy) JudgeStep(ask Ask, v *Verdict, step shell.Step) *events.Refusal {
	j, refusal := p.begin(ask)
	if refusal != nil {
		return refusal
	}
	if step.Index < 0 || step.Index >= len(v.steps) || len(step.Argv) == 0 || step.Dir == "" {
		return refuse(events.CodeMalformed, "the worker was about to start a command that is not in the line")
	}
	c := newCommand(step.Argv, nil, step.Dir)
	c.written = &v.script.Commands[step.Index]
	if c.written.Builtin || c.written.Words[0].Value != step.Argv[0] {
		return refuse(events.CodeMalformed, "the worker was about to start another program in place of %s", c.show())
	}
	c.input = j.takesInput(c.written)
	lists := slices.DeleteFunc(slices.Clone(v.lists), func(r *rule) bool { return j.match(r, step.Index, c).fault != fits })
	n, refusal := j.judgeAlone(c, lists)
	if refusal != nil {
		return refusal
	}
	var needs string
	switch priced := v.steps[step.Index]; {
	case n.manual && !v.Manual:
		needs = "needs approval"
	case n.flat > priced.flat || n.perSecond > priced.perSecond:
		needs = "costs more"
	case events.MillisOf(n.runtime) < v.Price.Limit || n.output < v.MaxOutput || n.onCap == capKill && v.Truncate:
		needs = "has tighter caps"
	default:
		return nil
	}
	return refuse(events.CodeNotAllowed, "once expanded, %s falls under a rule that %s: send it with its words written out, so that it is judged for that rule",
		c.show(), needs)
}
