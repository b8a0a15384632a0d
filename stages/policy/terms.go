package policy

import (
	"cmp"
	"time"

	"qalsh/events"
	"qalsh/events/document"
)

// The values of on_output_cap.
const (
	capKill     = "kill"
	capTruncate = "truncate"
)

// terms are the conditions that a rule, or the policy, sets. A zero cap is not set.
type terms struct {
	flat, perSecond int64
	manual          bool
	runtime         time.Duration
	output          int64
	onCap           string
}

func loadTerms(own fields) terms {
	return terms{
		flat:      own["cost_cents"].Int(0, 0, events.MaxCents),
		perSecond: own["cents_per_second"].Int(0, 0, events.MaxCents),
		manual:    isManual(own["approval_mode"]),
		runtime:   own["max_runtime_s"].Seconds(0, events.MaxTimeLimit),
		output:    own["max_output_bytes"].Int(0, 1, events.MaxOutputBytes),
		onCap:     own["on_output_cap"].Choice("", capKill, capTruncate),
	}
}

func isManual(mode *document.Node) bool { return mode.Choice("auto", "auto", "manual") == "manual" }

// overlap combines the terms of two rules that both admit a command.
func (t terms) overlap(other terms) terms {
	onCap := cmp.Or(t.onCap, other.onCap)
	if other.onCap == capKill {
		onCap = capKill
	}
	return terms{
		flat: max(t.flat, other.flat), perSecond: max(t.perSecond, other.perSecond), manual: t.manual || other.manual,
		runtime: tighter(t.runtime, other.runtime), output: tighter(t.output, other.output), onCap: onCap,
	}
}

func tighter[T ~int64](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// need is terms with every default filled in: what one command, or a whole line, is held to.
type need struct {
	terms
	// usual is the time limit where the caller asks for none; runtime is the most that it may ask for.
	usual time.Duration
}

// needFor fills in what the terms of the admitting rules leave open.
func (j *judging) needFor(t terms) need {
	p := j.policy
	n := need{terms: t}
	n.manual = t.manual || j.limits.manual
	n.output = cmp.Or(t.output, p.terms.output, defaultOutputBytes)
	n.onCap = cmp.Or(t.onCap, p.terms.onCap)
	n.runtime = cmp.Or(t.runtime, p.terms.runtime)
	switch {
	case j.Action.Async:
		n.runtime, n.onCap = tighter(t.runtime, p.jobRuntime), cmp.Or(n.onCap, capTruncate)
	case j.asLine():
		n.usual = cmp.Or(n.runtime, defaultLineRuntime)
		n.runtime, n.onCap = cmp.Or(n.runtime, defaultMaxLineRuntime), cmp.Or(n.onCap, capTruncate)
	default:
		n.runtime, n.onCap = cmp.Or(n.runtime, defaultArgvRuntime), cmp.Or(n.onCap, capKill)
	}
	n.usual = cmp.Or(n.usual, n.runtime)
	return n
}

// tightened applies further terms, which can raise no cap.
func (n need) tightened(t terms) need {
	n.terms = n.overlap(t)
	n.usual = tighter(n.usual, n.runtime)
	return n
}

// plus adds one command of a line to the rest. The zero need is no command.
func (n need) plus(next need) need {
	sum := n.tightened(next.terms)
	sum.usual = tighter(sum.usual, next.usual)
	sum.flat = min(n.flat+next.flat, events.MaxCents+1)
	sum.perSecond = min(n.perSecond+next.perSecond, events.MaxCents+1)
	return sum
}
