package policy

import (
	"io/fs"
	"os"
	"path/filepath"

	"qalsh/events"
	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/runner"
	"qalsh/runner/sandbox"
	"qalsh/runner/shell"
)

// Remote is a host that is reached over SSH. Its files are looked at only while
// a connection is open, and looking fails otherwise.
type Remote interface {
	// User is the account. Its UID is this process's only if it is this very user on this very machine.
	User() runner.User
	// Logins changes whenever the host has come back.
	Logins() int64
	RealPath(abs string) (string, error)
	Stat(abs string) (fs.FileInfo, error)
	ReadDir(abs string) ([]fs.DirEntry, error)
}

// IsDirect reports whether the policy is for a host that is reached over SSH.
func (p *Policy) IsDirect() bool { return p.remote != nil }

// RealPath follows a path's links on the machine that the policy is for.
func (p *Policy) RealPath(abs string) (string, error) {
	if p.remote != nil {
		return p.remote.RealPath(abs)
	}
	return filepath.EvalSymlinks(abs)
}

// OfflineRealPath is an Ask's RealPath outside the daemon, where a direct host's paths are judged by name.
func (p *Policy) OfflineRealPath() func(string) (string, error) {
	if p.remote != nil {
		return nil
	}
	return filepath.EvalSymlinks
}

func (p *Policy) resolved(abs string) string { return resolvedBy(p.RealPath, abs) }

func (p *Policy) stat(abs string) (fs.FileInfo, error) {
	if p.remote != nil {
		return p.remote.Stat(abs)
	}
	return os.Stat(abs)
}

func (p *Policy) readDir(abs string) ([]fs.DirEntry, error) {
	if p.remote != nil {
		return p.remote.ReadDir(abs)
	}
	return os.ReadDir(abs)
}

// loadDirect refuses what cannot be enforced over SSH, and gives lines the shell that they would have there.
func (p *Policy) loadDirect(top fields) {
	if p.remote == nil {
		return
	}
	if runAs := p.confinement.RunAs; runAs != "" && runAs != p.user.Name {
		top["run_as"].Fail("over SSH, commands run as the account that logs in, which is %s: remove run_as, or make a device that logs in as %s",
			text.Quote(p.user.Name), text.Quote(runAs))
	}
	if p.confinement.Sandbox == sandbox.Strict {
		top["sandbox"].Fail("a strict sandbox, and so any limit on the network, cannot be enforced over SSH: remove it and confine the account on the host, or run the daemon there")
	}
	if top["shell"] == nil && len(p.rules.everything) > 0 {
		p.shell, p.bareLogin = shellLogin, true
	}
}

// checkDirect refuses what only a shell on the host itself could hold to the files key.
func (j *judging) checkDirect(c *line.Command) *events.Refusal {
	if j.policy.remote == nil {
		return nil
	}
	for _, word := range c.Words {
		if word.Glob {
			return shell.RefuseRemoteGlob(events.StageWhitelist, word.Text)
		}
	}
	for _, redirect := range c.Redirects {
		if redirect.Access == line.Read || redirect.Access == line.Write {
			return shell.RefuseRemoteRedirection(events.StageWhitelist, redirect.Target.Text)
		}
	}
	return nil
}
