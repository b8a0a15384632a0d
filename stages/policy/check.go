package policy

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"qalsh/events/text"
	"qalsh/runner/sandbox"
	"qalsh/stages/anchors/evm"
)

// Finding is something in a valid policy that its author may not have meant.
type Finding struct {
	Line    int    `json:"line"`
	Rule    string `json:"rule"`
	Message string `json:"message"`
	// AnyCommand marks a rule that amounts to any command.
	AnyCommand bool `json:"any_command"`
}

// Check reports, in the order of the file, each rule that amounts to any
// command or cannot work. It looks at this machine for the programs.
func (p *Policy) Check() []Finding {
	findings := p.checkSettings()
	for _, r := range p.rules.all {
		if r.anyCommand != "" {
			findings = append(findings, Finding{Line: r.line, Rule: r.usage, Message: "amounts to any command: " + r.anyCommand, AnyCommand: true})
		}
		messages := p.checkTerms(r)
		for i := range r.forms {
			f := &r.forms[i]
			messages = slices.Concat(messages, p.checkPrograms(r, f), p.checkWords(r, f), p.checkDenied(f))
		}
		for _, message := range messages {
			findings = append(findings, Finding{Line: r.line, Rule: r.usage, Message: message})
		}
	}
	slices.SortStableFunc(findings, func(a, b Finding) int { return cmp.Compare(a.Line, b.Line) })
	return slices.Compact(findings)
}

func (p *Policy) checkSettings() (findings []Finding) {
	add := func(key, format string, args ...any) {
		findings = append(findings, Finding{Line: max(p.lines[key], 1), Rule: key, Message: fmt.Sprintf(format, args...)})
	}
	if !p.Enabled {
		add("enabled", "the device is switched off, and the checks on loading wait until it is on again")
	}
	if info, err := os.Stat(p.Workdir); p.remote == nil && (err != nil || !info.IsDir()) {
		add("workdir", "%s is not a folder on this machine, so no command can start", text.Quote(p.Workdir))
	}
	for _, name := range p.variables.names {
		if !strings.Contains(name, "*") && matchesAny(powerfulVariables(), name) {
			add("allow_env", "%s can make an admitted program load or start other code", name)
		}
	}
	if len(p.deny.entries) > 0 && slices.ContainsFunc(p.rules.all, func(r *rule) bool { return r.anyCommand != "" }) {
		add("deny_commands", "beside a rule that amounts to any command, deny patterns stop mistakes but not a determined caller")
	}
	if danger := p.writableNotifier(); danger != "" {
		add("notify", "%s", danger)
	}
	for _, anchor := range p.Anchors {
		if anchor.KeyFile == "" {
			continue
		}
		if _, err := evm.ReadAccount(anchor.KeyFile); err != nil {
			add("anchors", "%v", err)
		}
	}
	return findings
}

func (p *Policy) checkTerms(r *rule) (messages []string) {
	if r.terms.flat > p.MaxCostCents {
		messages = append(messages, fmt.Sprintf("cannot work: it costs %d cents, and max_cost_cents is %d", r.terms.flat, p.MaxCostCents))
	} else if seconds := int64(cmp.Or(r.terms.runtime, p.terms.runtime, defaultArgvRuntime).Seconds()); r.terms.flat+r.terms.perSecond*seconds > p.MaxCostCents {
		messages = append(messages, fmt.Sprintf("its quote for the full %d s is above max_cost_cents (%d), so it runs only with a shorter timeout", seconds, p.MaxCostCents))
	}
	if r.saysAuto && p.terms.manual {
		messages = append(messages, "its approval_mode: auto has no effect, since the policy's is manual and manual wins")
	}
	if len(r.callers) > 0 && !slices.ContainsFunc(r.callers, p.AdmitsCaller) {
		messages = append(messages, "cannot work: none of its callers is in allowed_callers")
	}
	if len(r.forms) > 1 && p.shell == shellOff {
		messages = append(messages, "cannot work: under shell: off a line is one command")
	}
	return messages
}

func (p *Policy) checkPrograms(r *rule, f *form) (messages []string) {
	sandboxed := p.isStrict() || p.remote == nil && p.confinement.Sandbox == sandbox.Auto && p.user.UID == os.Geteuid()
	for i, program := range f.risk.Programs {
		shown := text.Quote(program)
		switch {
		case strings.Contains(program, "*") && f.pattern != nil:
		case isBuiltin(program) && len(r.forms) > 1:
		case slices.Contains([]string{"cd", "export", "unset", "exit", ":"}, program):
			messages = append(messages, "has no effect: "+shown+" is built in, and files and allow_env decide what it may do")
		case sandboxed && slices.Contains([]string{"sudo", "doas", "su", "pkexec"}, path.Base(program)):
			messages = append(messages, "cannot work: "+shown+" gains no privileges in the sandbox. Set run_as to another user who may use it, with sandbox: auto")
		case strings.Contains(program, "="):
			messages = append(messages, "cannot work: a rule matches a command without its assignments, which allow_env decides")
		case f.pattern == nil && strings.Contains(program, " ") && !strings.HasPrefix(program, "/"):
			messages = append(messages, "cannot work: "+shown+" is one word. Put commas between the words")
		case p.remote != nil: // checking does not log in
		case strings.Contains(program, "/"):
			if file := locate(f.dir, program); !p.isProgram(file) {
				messages = append(messages, "cannot work: there is no program at "+text.Quote(file))
			}
		case i == 0 && p.lookPath(program) == "":
			messages = append(messages, "cannot work: "+shown+" is not on path ("+text.Visible(p.Path)+")")
		}
	}
	for _, script := range f.risk.Scripts {
		if _, err := os.Stat(locate(f.dir, script)); p.remote == nil && os.IsNotExist(err) {
			messages = append(messages, "cannot work: there is no script at "+text.Quote(locate(f.dir, script)))
		}
	}
	if f.risk.Writes && !p.isStrict() {
		messages = append(messages, "can overwrite any file that its user can, whatever files says: list its flags and operands, or set sandbox: strict")
	}
	return messages
}

func (p *Policy) checkWords(r *rule, f *form) (messages []string) {
	has := func(test func(word string) bool) bool { return slices.ContainsFunc(f.words, test) }
	if f.pattern != nil {
		if has(func(word string) bool { return strings.IndexAny(strings.TrimLeft(word, "012&"), "<>") == 0 }) {
			messages = append(messages, "cannot work: a rule matches a command without its redirections, which files decides")
		}
		if has(func(word string) bool { return strings.HasPrefix(word, "$") || word == "&" }) {
			messages = append(messages, "$ and & are literal in a pattern: it is matched against words once they are expanded")
		}
		return messages
	}
	if has(func(word string) bool { return indexMetachar(word) >= 0 }) && (!r.metachars || p.shell == shellOff) {
		messages = append(messages, "cannot work: a word holds a metacharacter, which is refused in an argv, and in a line without allow_metachars")
	}
	if has(func(word string) bool { return word == "*" }) {
		messages = append(messages, "* is literal in argv: for a wildcard, use operands or allow_commands")
	}
	if g := f.grammar; g != nil {
		for _, v := range slices.AppendSeq([]*values{g.first, &g.operands}, maps.Values(g.flags)) {
			if v != nil && (v.write && len(p.writable()) == 0 || v.read && len(p.scope.Read)+len(p.scope.Write) == 0) {
				return append(messages, "it takes a path, and files allows none")
			}
		}
	}
	return messages
}

// checkDenied reports a form all of whose commands a deny pattern matches.
func (p *Policy) checkDenied(f *form) []string {
	samples := [][]string{f.words}
	if f.pattern == nil && !f.exact {
		// Only a pattern's own star matches a star, so one stands for any further arguments.
		samples = append(samples, append(slices.Clip(f.words), "*"))
	}
	var entry *denial
	for _, words := range samples {
		if entry = p.deny.find([]suspect{{subjects: reachOf(words).subjects()}}); entry == nil {
			return nil
		}
	}
	return []string{fmt.Sprintf("cannot work: the deny pattern %s on line %d matches all that it admits", showWritten(entry.source), entry.line)}
}
