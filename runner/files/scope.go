package files

import (
	"path"
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/text"
)

const (
	// maxShownBytes bounds a path or a line of a file within a message.
	maxShownBytes = 300
	// maxShownRoots bounds the roots that a refusal lists.
	maxShownRoots = 20
)

// Scope is the part of the file system that a caller may touch.
type Scope struct {
	// Read and Write are absolute roots. Write implies read.
	Read     []string `json:"read,omitempty"`
	Write    []string `json:"write,omitempty"`
	ReadOnly bool     `json:"read_only,omitempty"`
	// Hidden paths are out of reach whatever the roots.
	Hidden []string `json:"hidden,omitempty"`
	// Home is what ~ stands for.
	Home string `json:"home,omitempty"`
	// Remote, if set, reaches the host whose files these are. Nil is this machine.
	Remote func() (*Remote, error) `json:"-"`
}

// RefusedError says that a path is outside a Scope. Its Refusal names the path.
type RefusedError struct {
	*events.Refusal
	// Reason is the message without the path, which in a shell line can hold a
	// variable's value. It reads on from a subject: "is outside ...".
	Reason string
}

func (e *RefusedError) Error() string { return e.Message }

// Naming returns the refusal with subject, such as a word as it was written, in place of the path.
func (e *RefusedError) Naming(subject string) *events.Refusal {
	return events.Refuse(e.Stage, e.Code, "%s %s", subject, e.Reason)
}

func refuse(code events.Code, name, reason string) *RefusedError {
	return &RefusedError{events.Refuse(events.StageWhitelist, code, "%s %s", show(name), reason), reason}
}

// show makes a path, or other text that is not ours, fit for a message.
func show(name string) string { return text.Quote(text.Clip(name, maxShownBytes)) }

// Resolve makes a caller's path absolute and clean, without looking at the
// disk. A relative path starts at dir, and is refused if dir is "".
func (s Scope) Resolve(dir, name string) (string, *events.Refusal) {
	malformed := func(format string, args ...any) (string, *events.Refusal) {
		return "", events.Refuse(events.StageWhitelist, events.CodePath, format, args...)
	}
	abs := name
	switch {
	case name == "":
		return malformed("the path is empty")
	case strings.ContainsRune(name, 0):
		return malformed("the path holds a NUL byte")
	case name == "~" || strings.HasPrefix(name, "~/"):
		if !path.IsAbs(s.Home) {
			return malformed("the user has no home folder for ~ to stand for: give an absolute path")
		}
		abs = s.Home + name[1:]
	case !path.IsAbs(name):
		if !path.IsAbs(dir) {
			return malformed("%s is relative, and no chat gives it a directory: start it with / or ~/", show(name))
		}
		abs = dir + "/" + name
	}
	if len(abs) > events.MaxPathBytes {
		return malformed("the path is longer than %d bytes", events.MaxPathBytes)
	}
	return path.Clean(abs), nil
}

// Admits judges an absolute path by its name alone. What it admits may still
// be refused once the links on the way are known.
func (s Scope) Admits(abs string, write bool) *events.Refusal {
	if refused := s.admits(path.Clean(abs), write, s.roots(write)); refused != nil {
		return refused.Refusal
	}
	return nil
}

func (s Scope) admits(abs string, write bool, roots []string) *RefusedError {
	switch {
	case write && s.ReadOnly:
		return refuse(events.CodeReadOnly, abs, "cannot be changed: the policy sets read_only")
	case !withinAny(abs, roots):
		return s.refusePath(abs, write, "is outside the allowed paths")
	case withinAny(abs, s.Hidden):
		return s.refusePath(abs, write, reasonHidden)
	case write && !namedByRoot(abs, protectedPart(abs), roots):
		return s.refusePath(abs, write, reasonProtected)
	}
	return nil
}

const (
	reasonHidden    = "is among qalsh's own files, which are never in reach"
	reasonProtected = "is protected: shell profiles, .ssh, and git's hooks and config are writable only where the policy names them"
)

// refusePath refuses a path, and says which are allowed instead.
func (s Scope) refusePath(abs string, write bool, why string) *RefusedError {
	access := "reading"
	if write {
		access = "writing"
	}
	roots := s.roots(write)
	if len(roots) == 0 {
		return refuse(events.CodePath, abs, why+"; the policy allows "+access+" nowhere")
	}
	var shown []string
	for _, root := range roots {
		if quoted := show(root); !slices.Contains(shown, quoted) {
			shown = append(shown, quoted)
		}
		if len(shown) > maxShownRoots {
			shown[maxShownRoots] = "and more"
			break
		}
	}
	return refuse(events.CodePath, abs, why+"; "+access+" is allowed under "+strings.Join(shown, ", "))
}

func (s Scope) roots(write bool) []string {
	if write {
		return s.Write
	}
	return slices.Concat(s.Read, s.Write)
}

// within reports whether the clean path abs is root or lies beneath it.
func within(abs, root string) bool {
	root = path.Clean(root)
	rest, found := strings.CutPrefix(abs, root)
	return found && path.IsAbs(root) && (rest == "" || rest[0] == '/' || root == "/")
}

func withinAny(abs string, roots []string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return within(abs, root) })
}
