package shell

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"qalsh/events"
)

// directory is a working directory.
type directory struct {
	logical  string // as cd reached it; $PWD
	real     string
	previous string // $OLDPWD
	identity fs.FileInfo
	// remote is the machine that it is on, or nil. There its real path is all the identity that it has.
	remote Remote
}

// enter checks that a folder could be a process's own, and says which it is.
func enter(dir string) (fs.FileInfo, error) { return os.Stat(dir + "/.") }

// trusted returns a directory that needs no judging.
func trusted(remote Remote, logical string) (directory, error) {
	if remote != nil {
		resolved, err := remote.RealDir(logical)
		return directory{logical: logical, real: resolved, remote: remote}, err
	}
	identity, err := enter(logical)
	if err != nil {
		return directory{}, err
	}
	resolved, err := filepath.EvalSymlinks(logical)
	return directory{logical: logical, real: resolved, identity: identity}, err
}

// resume returns the directory in which a chat left off.
func resume(request Request) (directory, *events.Refusal) {
	dir := request.State.Dir
	here, err := trusted(request.Remote, path.Clean(dir))
	switch {
	case !path.IsAbs(dir):
		return here, lost(request, "is not an absolute path")
	case err != nil:
		return here, lost(request, "cannot be entered ("+cause(err)+")")
	case request.Mode != LoginRaw && here.real != here.logical && here.judged(request.Workdir) != request.Workdir:
		// A link on the way may have been pointed elsewhere since cd followed it.
		if _, err := request.Scope.RealDir(here.logical); err != nil {
			return here, lost(request, "now leads outside the allowed paths")
		}
	}
	here.previous = request.State.Previous
	return here, nil
}

func lost(request Request, why string) *events.Refusal {
	next := "create it, or have the policy's workdir corrected"
	if request.Workdir != "" && request.Workdir != request.State.Dir {
		next = "the chat is now in " + show(request.Workdir) + ", so cd to where the line belongs and send it again"
	}
	return events.Refuse(events.StageRun, events.CodeChatLost, "the shell's directory %s %s, and nothing ran: %s", show(request.State.Dir), why, next)
}

// judged is the directory as the policy must see it.
func (d directory) judged(workdir string) string {
	if d.real == workdir || workdir == "" {
		return d.real
	}
	if d.is(workdir) {
		return workdir
	}
	return d.real
}

// is reports whether a path leads to the directory.
func (d directory) is(name string) bool {
	if d.remote != nil {
		resolved, err := d.remote.RealDir(name)
		return err == nil && resolved == d.real
	}
	info, err := enter(name)
	return err == nil && os.SameFile(info, d.identity)
}

// intact refuses to go on in a directory whose path has come to mean another.
// A process starts in a path, where a real shell would hold on to the folder.
func (d directory) intact() *events.Refusal {
	if d.is(d.real) {
		return nil
	}
	return events.Refuse(events.StageRun, events.CodeChatLost, "the shell's directory %s was removed or replaced: cd first", show(d.logical))
}

// locate makes name absolute and clean as the kernel would read it, where ".."
// leaves the folder that a link leads to. realDir resolves each folder so left.
func (d directory) locate(name string, realDir func(string) (string, error)) (string, error) {
	at, resolved := d.logical, d.real
	if path.IsAbs(name) {
		at, resolved = "/", "/"
	}
	for step := range strings.SplitSeq(name, "/") {
		switch step {
		case "", ".":
		case "..":
			if resolved == "" {
				var err error
				if resolved, err = realDir(at); err != nil {
					return "", err
				}
			}
			resolved = path.Dir(resolved)
			at = resolved
		default:
			at, resolved = strings.TrimSuffix(at, "/")+"/"+step, ""
		}
	}
	return at, nil
}
