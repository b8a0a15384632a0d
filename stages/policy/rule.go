package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/document"
	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/stages/policy/programs"
)

const (
	// maxLabelBytes bounds a rule's name in receipts, and maxUsageBytes its description in menus and refusals.
	maxLabelBytes = 60
	maxUsageBytes = 300
)

var (
	sharedKeys = []string{
		"callers", "description", "cost_cents", "cents_per_second", "approval_mode",
		"stdin", "async", "max_runtime_s", "max_output_bytes", "on_output_cap",
	}
	strictKeys = []string{"argv", "exact", "flags", "first_operand", "operands", "allow_metachars"}
	looseKeys  = []string{"pattern"}
)

// rule is one entry of allowed_commands or allow_commands.
type rule struct {
	line                      int
	usage, label, description string
	callers                   []string // empty: all
	terms                     terms
	// saysAuto is set where the rule spells out approval_mode: auto.
	saysAuto                bool
	stdin, async, metachars bool
	// forms has one entry, or for a pattern that is a list, one for each command.
	forms []form
	// anyCommand says how the rule amounts to any command, or is "".
	anyCommand string
}

// form is the commands that a rule admits at one place in a line.
type form struct {
	words []string
	// Loose rules have a pattern. Strict ones admit anything after their
	// words, unless they are exact or have a grammar.
	pattern *pattern
	exact   bool
	grammar *grammar
	then    line.Op

	risk programs.Risk
	// dir is the directory that the form expects. It must run there if pinned.
	dir, realDir string
	pinned       bool
}

func (r *rule) openTo(caller string) bool {
	return len(r.callers) == 0 || slices.Contains(r.callers, caller)
}

func (p *Policy) loadRules(top fields) {
	var rules, tighteners []*rule
	keys := slices.Concat(strictKeys, sharedKeys)
	for _, item := range top["allowed_commands"].Items() {
		rules = append(rules, p.loadStrict(item, keys))
	}
	keys = slices.Concat(looseKeys, sharedKeys)
	for _, item := range top["allow_commands"].Items() {
		rules = append(rules, p.loadLoose(item, keys))
	}
	// A rule that did not load has no forms, and the policy will not be used.
	rules = slices.DeleteFunc(rules, func(r *rule) bool { return len(r.forms) == 0 })
	cheapest := int64(events.MaxCents)
	for _, r := range rules {
		cheapest = min(cheapest, r.terms.flat)
	}
	for _, r := range rules {
		p.assess(r)
		if len(r.forms) == 1 && r.terms != (terms{flat: cheapest}) {
			tighteners = append(tighteners, p.tightener(r))
		}
	}
	p.rules, p.tighteners = newRuleSet(rules), newRuleSet(tighteners)
	p.deny = p.loadDeny(top["deny_commands"])
}

// tightener returns a rule as it is matched for its terms alone: a program
// that is on the path goes by its bare name, however the rule spells it.
func (p *Policy) tightener(r *rule) *rule {
	f := r.forms[0]
	dir, name := path.Split(f.words[0])
	if name == "" || !slices.Contains(p.programDirs(), path.Clean(dir)) {
		return r
	}
	f.words = slices.Concat([]string{name}, f.words[1:])
	if f.pattern != nil {
		f.pattern = compileLoose(f.words)
	}
	bare := *r
	bare.forms = []form{f}
	return &bare
}

func (p *Policy) loadStrict(item *document.Node, keys []string) *rule {
	own := fields{"argv": item}
	if item.Kind() == document.Mapping {
		if own = item.Fields(keys); own["argv"] == nil {
			item.Fail("a rule needs argv, such as `argv: [uptime]`")
			return &rule{}
		}
	}
	r := p.loadShared(item, own, false)
	f := form{words: loadArgv(own["argv"]), exact: own["exact"].Bool(false), grammar: loadGrammar(own)}
	if len(f.words) == 0 {
		return r
	}
	r.metachars = own["allow_metachars"].Bool(false)
	name := text.QuoteArgv(f.words)
	usage := name
	switch {
	case f.exact && f.grammar != nil:
		own["exact"].Fail("an exact rule admits no further arguments: remove exact, or else flags and operands")
	case f.grammar != nil:
		usage += f.grammar.usage
	case !f.exact:
		usage += " ..."
	}
	r.forms = []form{f}
	r.name(name, usage)
	return r
}

func loadArgv(list *document.Node) (argv []string) {
	if list.Kind() == document.Scalar && !list.IsNull() {
		list.Want("a list of words, such as [" + text.Visible(text.Clip(strings.Join(strings.Fields(list.Word()), ", "), maxLabelBytes)) + "]")
	}
	for _, item := range list.Items() {
		argv = append(argv, item.Word())
	}
	if len(argv) == 0 || argv[0] == "" {
		list.Fail("a command needs a program as its first word")
		return nil
	}
	return argv
}

func (p *Policy) loadLoose(item *document.Node, keys []string) *rule {
	own := fields{"pattern": item}
	if item.Kind() == document.Mapping {
		if own = item.Fields(keys); own["pattern"] == nil {
			item.Fail("a rule needs a pattern, such as `pattern: \"ls *\"`")
			return &rule{}
		}
	}
	r := p.loadShared(item, own, true)
	r.metachars = true
	source := loadPattern(own["pattern"])
	if strings.Contains(source, `\*`) {
		own["pattern"].Fail("in a pattern every * is a wildcard: for a literal one, write the rule under allowed_commands")
	}
	for _, piece := range splitPattern(source) {
		if len(piece.words) == 0 {
			own["pattern"].Fail("%s has an operator with no command before it", document.Show(source))
			return &rule{}
		}
		words := p.expandHomes(piece.words)
		r.forms = append(r.forms, form{words: words, pattern: compileLoose(words), then: piece.then})
	}
	r.name(text.Visible(source), text.Visible(source))
	return r
}

func loadPattern(node *document.Node) string {
	if node.Kind() == document.List {
		node.Want(`a pattern in quotes, such as "ls *" (lists of words go under allowed_commands)`)
	}
	// Pasted from a web page, a deny pattern would look right and never match.
	if document.HasLookalike(node.Prose()) {
		node.Fail("%s holds a character that only looks like a space or a hyphen: type it again, or write * for it", document.Show(node.Prose()))
	}
	return strings.TrimSpace(node.Text(""))
}

func (p *Policy) expandHomes(words []string) []string {
	expanded := make([]string, len(words))
	for i, word := range words {
		expanded[i] = p.expandHome(word)
	}
	return expanded
}

func (p *Policy) loadShared(item *document.Node, own fields, loose bool) *rule {
	r := &rule{
		line: item.Line(), terms: loadTerms(own), callers: loadNames(own["callers"]),
		stdin: own["stdin"].Bool(loose), async: own["async"].Bool(loose),
		description: text.Clip(text.Visible(strings.TrimSpace(own["description"].Prose())), maxUsageBytes),
	}
	r.saysAuto = own["approval_mode"] != nil && !r.terms.manual
	if own["cost_cents"] == nil {
		r.terms.flat = p.terms.flat
	}
	if own["callers"] != nil && len(r.callers) == 0 {
		own["callers"].Fail("an empty list could mean everyone or no one: name the callers, or remove the key")
	}
	return r
}

func (r *rule) name(short, usage string) {
	r.label = fmt.Sprintf("line %d: %s", r.line, text.Clip(short, maxLabelBytes))
	r.usage = text.Clip(usage, maxUsageBytes)
}

// ruleSet finds the rules that could match a command without trying them all.
type ruleSet struct {
	all []*rule
	// index knows each rule by its first form.
	index index
	// byProgram groups the rules by their first word, and programs lists those words in order.
	byProgram map[string][]*rule
	programs  []string
	// everything holds the rules that are the pattern `*` alone, and hold no input back.
	everything []*rule
}

func newRuleSet(rules []*rule) ruleSet {
	set := ruleSet{all: rules, byProgram: map[string][]*rule{}}
	for _, r := range rules {
		first := &r.forms[0]
		if first.pattern == nil {
			set.index.add(joinWords(first.words, wordEnd))
		} else {
			set.index.addPattern(first.pattern.String())
		}
		if first.pattern != nil && first.pattern.String() == "*" && len(r.forms) == 1 && r.stdin {
			set.everything = append(set.everything, r)
		}
		// A list is known by its first real program, not by its cd.
		named := r.forms[max(slices.IndexFunc(r.forms, func(f form) bool { return !isBuiltin(f.words[0]) }), 0)]
		program := cmp.Or(strings.TrimSuffix(named.words[0], "*"), "*")
		if set.byProgram[program] == nil {
			set.programs = append(set.programs, program)
		}
		set.byProgram[program] = append(set.byProgram[program], r)
	}
	return set
}

// isBuiltin reports whether the checked shell runs a command itself.
func isBuiltin(name string) bool {
	return slices.Contains([]string{"cd", "pwd", "export", "unset", "true", "false", ":", "exit"}, name)
}
