// Package policy reads a device's policy file and judges requests by it.
// Loading looks at the machine; judging is pure. docs/policy.md is the reference.
//
// To follow a request, read scan.go, judge.go and then admit.go. To follow a
// file, read watch.go, load.go and then safety.go.
package policy

import (
	"cmp"
	"slices"
	"time"

	"qalsh/events"
	"qalsh/events/text"
	"qalsh/runner"
	"qalsh/runner/files"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
	"qalsh/stages/anchors"
)

// Host is what loading needs to know about the device.
type Host struct {
	// Hidden lists qalsh's own folders. The policy file is added to them.
	Hidden []string
	// Scratch is a folder that a strict sandbox may keep its own files in.
	Scratch string
	// Remote is the host of a device that is reached over SSH, or nil.
	Remote Remote
}

// Policy is a loaded policy file, with its defaults filled in. It never
// changes, and is safe for concurrent use.
type Policy struct {
	Enabled       bool
	Workdir, Path string
	ManualTimeout time.Duration

	// These hold for every caller. CostCeiling and Limits give one caller's.
	MaxCostCents, MaxRequestsPerS, MaxLogBytesPerDay int64

	MaxConcurrent, MaxJobs, MaxParked int64

	Redactor *text.Redactor
	Notify   []Notify
	Anchors  []anchors.Spec

	allowedCallers []string
	// callers holds those who are narrowed, and everyone the rest.
	callers  map[string]*callerLimits
	everyone callerLimits

	rules      ruleSet
	tighteners ruleSet // the rules with terms of their own, as they are matched behind wrappers
	deny       denyList
	variables  variables
	shell      string

	// terms are those of a rule that sets none.
	terms      terms
	jobRuntime time.Duration

	remote      Remote
	bareLogin   bool // only a line that goes to the shell as written gets the user's profile
	user        runner.User
	confinement runner.Confinement
	scope       files.Scope
	realScope   files.Scope // scope, with the links in its roots followed
	realWorkdir string
	lines       map[string]int      // of the top-level keys
	dangerous   map[string][]string // by folder; see dangerousIn
}

// The values of the shell key.
const (
	shellChecked = "checked"
	shellLogin   = "login"
	shellOff     = "off"
)

// Notify is one party to tell of a parked request. Exactly one field is set.
type Notify struct {
	Command []string
	Webhook string
}

// callerLimits is what holds for one caller, once callers.NAME has narrowed the policy.
type callerLimits struct {
	tools            []events.Tool
	readOnly, manual bool
	deny             denyList

	maxCostCents, requestsPerS, logBytesPerDay int64
}

func (p *Policy) limitsOf(caller string) *callerLimits {
	return cmp.Or(p.callers[caller], &p.everyone)
}

// AdmitsCaller reports whether allowed_callers lets a pinned agent in.
func (p *Policy) AdmitsCaller(name string) bool {
	return len(p.allowedCallers) == 0 || slices.Contains(p.allowedCallers, name)
}

// Allows reports whether a caller has a tool.
func (p *Policy) Allows(caller string, tool events.Tool) bool {
	return slices.Contains(p.limitsOf(caller).tools, tool)
}

// Limits returns how fast a caller may send requests and add to the log.
func (p *Policy) Limits(caller string) (requestsPerS, logBytesPerDay int64) {
	limits := p.limitsOf(caller)
	return limits.requestsPerS, limits.logBytesPerDay
}

// CostCeiling is the highest quote that a caller's request may have.
func (p *Policy) CostCeiling(caller string) int64 { return p.limitsOf(caller).maxCostCents }

// Confinement returns what the worker is held to.
func (p *Policy) Confinement() runner.Confinement { return p.confinement }

// Scope returns the files that a caller may touch. A request runs with its Verdict's.
func (p *Policy) Scope(caller string) files.Scope {
	scope := p.scope
	scope.ReadOnly = p.limitsOf(caller).readOnly
	return scope
}

// admitsEverything reports whether the pattern `*` is open to a caller, with nothing held back.
func (p *Policy) admitsEverything(caller string) bool {
	return slices.ContainsFunc(p.rules.everything, func(r *rule) bool { return r.openTo(caller) })
}

// mode says what runs a caller's lines. The login shell can be given a line
// as written only where there is nothing in it to enforce.
func (p *Policy) mode(caller string) shell.Mode {
	switch {
	case p.shell != shellLogin:
		return shell.Checked
	case p.admitsEverything(caller) && !p.limitsOf(caller).readOnly && !p.variables.given:
		return shell.LoginRaw
	case p.bareLogin:
		return shell.Checked
	}
	return shell.LoginJudged
}

// isStrict reports whether commands too are held to the files key.
func (p *Policy) isStrict() bool { return p.confinement.Sandbox == sandbox.Strict }
