package files

import (
	"errors"
	"path"
	"slices"

	"golang.org/x/sys/unix"
)

// access is what an operation means to do to a path.
type access int

const (
	reading access = iota
	writing
	unlinking // writing, to a link itself and not to its target
)

// landmark is a root or a hidden path as it now stands on the disk.
type landmark struct {
	path  string
	links []string
	inode inode // zero if there is no such file
}

func survey(on *view, paths []string) []landmark {
	found := make([]landmark, 0, len(paths))
	for _, name := range paths {
		if !path.IsAbs(name) {
			continue
		}
		r, err := walk(on, path.Clean(name), true, nil)
		mark := landmark{path: r.path(), links: r.links}
		if err != nil {
			mark.path = path.Clean(name) // any other walk to it fails as well
		} else if r.exists() {
			mark.inode = inodeOf(&r.last().stat)
		}
		r.close()
		found = append(found, mark)
	}
	return found
}

func pathsOf(marks []landmark) []string {
	paths := make([]string, len(marks))
	for i, mark := range marks {
		paths[i] = mark.path
	}
	return paths
}

// realRoots returns the roots with their links followed. It leaves out a root
// that passes through a link under a write root, since a caller could point that anywhere.
func (s Scope) realRoots(on *view, write bool) []string {
	roots := survey(on, s.Write)
	writable := pathsOf(roots)
	if !write {
		roots = append(roots, survey(on, s.Read)...)
	}
	return pathsOf(slices.DeleteFunc(roots, func(root landmark) bool {
		return slices.ContainsFunc(root.links, func(link string) bool { return withinAny(link, writable) })
	}))
}

// locate walks to abs and judges where that led. It creates and opens nothing.
// The route's end need not exist.
func (s Scope) locate(abs string, want access) (*route, error) {
	abs = path.Clean(abs)
	write := want != reading
	on, err := s.look(abs, write)
	if err != nil {
		return nil, err
	}
	roots := s.realRoots(on, write)
	if refused := s.admits(abs, write, slices.Concat(s.roots(write), roots)); refused != nil {
		return nil, refused
	}
	hidden := survey(on, s.Hidden)
	r, err := walk(on, abs, want != unlinking, func(at *step) bool {
		return slices.ContainsFunc(hidden, func(mark landmark) bool { return mark.inode == inodeOf(&at.stat) })
	})
	if trouble := on.trouble(); trouble != nil {
		err = trouble // a root or a hidden path may have been misjudged
	} else if why := s.objection(r, err, want, roots, hidden); why != "" {
		err = s.refusePath(abs, write, why)
	} else if err == nil && !r.exists() && !withinAny(path.Join(r.last().path, r.missing[0]), roots) {
		err = unix.ENOENT // a folder above the root is missing, and is not ours to make
	}
	if err != nil {
		r.close()
		return nil, err
	}
	return r, nil
}

// objection says why a route, whose walk ended with err, is refused, or "".
func (s Scope) objection(r *route, err error, want access, roots []string, hidden []landmark) string {
	end := r.path()
	outside := func(abs string) bool { return !withinAny(abs, roots) }
	astray := func(folder string) bool {
		return outside(folder) && !slices.ContainsFunc(roots, func(root string) bool { return within(root, folder) })
	}
	switch {
	case end == "":
		return "" // not even / could be opened
	// This comes first, and has one wording, so that no answer depends on what lies outside.
	case outside(end), slices.ContainsFunc(r.detours, astray), errors.Is(err, unix.ELOOP) && slices.ContainsFunc(r.links, outside):
		return "leads outside the allowed paths through a link"
	case errors.Is(err, errHidden), slices.ContainsFunc(hidden, func(mark landmark) bool {
		return within(end, mark.path) || slices.Contains(mark.links, end)
	}):
		return reasonHidden
	case errors.Is(err, errProcess):
		return errProcess.Error()
	case want == reading:
		return ""
	case r.last().inProc:
		return "is under /proc, which is never writable"
	case !namedByRoot(end, protectedPart(end), roots), !namedByRoot(end, s.protectedAlias(r), roots):
		return reasonProtected
	}
	return ""
}

// protectedAlias returns the deepest step of r that is one of the home's
// protected files under another name, as dotfile managers arrange, or "".
func (s Scope) protectedAlias(r *route) string {
	if !path.IsAbs(s.Home) {
		return ""
	}
	deepest := 0
	for _, name := range protectedInHome {
		var stat unix.Stat_t
		if r.view.stat(s.Home+"/"+name, &stat) == nil {
			deepest = max(deepest, slices.IndexFunc(r.steps, func(at step) bool { return inodeOf(&at.stat) == inodeOf(&stat) }))
		}
	}
	if deepest == 0 {
		return ""
	}
	return r.steps[deepest].path
}
