package policy

import (
	"qalsh/events"
	"qalsh/runner/shell"
)

// Keeps reports whether a caller could have brought a chat to this state under
// this policy, so that what a looser one allowed does not outlive the edit.
func (p *Policy) Keeps(caller string, state events.Shell) bool {
	if len(p.KeepEnv(caller, state.Env)) < len(state.Env) {
		return false
	}
	return state.Dir == p.Workdir || p.mode(caller) == shell.LoginRaw || p.Scope(caller).Admits(state.Dir, false) == nil
}
