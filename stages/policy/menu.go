package policy

import (
	"slices"

	"qalsh/events"
)

// Menu returns what a caller may do, and nothing of other callers' rules. The
// device's name and the caller's standing are not the policy's to fill in.
func (p *Policy) Menu(caller string) events.Menu {
	if refusal := p.closedTo(caller); refusal != nil {
		return events.Menu{Agent: caller, Closed: refusal.Message}
	}
	limits := p.limitsOf(caller)
	menu := events.Menu{Agent: caller, Shell: p.shell, Workdir: p.Workdir, Tools: limits.tools, Read: p.scope.Read, Write: p.scope.Write, FileCents: p.terms.flat}
	if limits.readOnly {
		menu.Read, menu.Write = slices.Concat(menu.Read, menu.Write), nil
	}
	if !p.Allows(caller, events.ToolRun) {
		return menu
	}
	for _, r := range p.rules.all {
		if r.openTo(caller) {
			menu.Commands = append(menu.Commands, events.MenuItem{
				Usage: r.usage, Description: r.description,
				Cents: r.terms.flat, PerSecond: r.terms.perSecond, Manual: r.terms.manual || limits.manual,
			})
		}
	}
	menu.Denied = slices.Concat(p.deny.sources, limits.deny.sources)
	switch {
	case p.shell == shellOff:
	case p.setsAnyVariable(caller):
		menu.Variables = []string{"*"}
	default:
		menu.Variables = p.variables.names
	}
	return menu
}
