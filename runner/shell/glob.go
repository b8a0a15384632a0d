package shell

import (
	"cmp"
	"errors"
	"io/fs"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"mvdan.cc/sh/v3/pattern"

	"qalsh/events"
)

// entrySteps is what reading a folder's entry costs, in steps of matching.
const entrySteps = 64

// search is the expansion of one glob. Its first refusal ends it.
type search struct {
	*executor
	dir     directory
	written string
	// discovered is set once the paths are ones that a wildcard found, and that the caller did not name.
	discovered bool
	refusal    *events.Refusal
}

// glob returns the paths that match a pattern, in order, and none for a word that is not one.
func (x *executor) glob(dir directory, glob, written string) ([]string, *events.Refusal) {
	if !pattern.HasMeta(glob, 0) {
		return nil, nil
	}
	if x.request.Remote != nil {
		return nil, RefuseRemoteGlob(events.StageRun, written)
	}
	s := search{executor: x, dir: dir, written: written}
	// Translating a pattern takes quadratic time at worst.
	if !s.afford(&x.steps, len(glob)*len(glob)) {
		return nil, s.refusal
	}
	steps := strings.Split(glob, "/")
	paths := []string{""}
	for i, step := range steps {
		last := i == len(steps)-1
		name := unescape(step)
		switch matches := matcher(step); {
		case matches != nil:
			paths = s.descend(paths, matches, len(step), last)
			s.discovered = true
		case !last:
			for j := range paths {
				if s.afford(&x.bytes, len(paths[j])+len(name)) {
					paths[j] += name + "/"
				}
			}
		case !s.discovered:
			return nil, nil
		case name == "" || name == "." || name == "..":
			paths = s.folders(paths, name)
		default:
			paths = s.descend(paths, func(entry string) bool { return entry == name }, 0, last)
		}
		if s.refusal != nil {
			return nil, s.refusal
		}
	}
	slices.Sort(paths)
	return paths, nil
}

// matcher compiles one step of a pattern. It returns nil for a step that stands for itself, as a malformed one does.
func matcher(step string) func(name string) bool {
	if !pattern.HasMeta(step, 0) {
		return nil
	}
	source, err := pattern.Regexp(step, pattern.EntireString)
	if err != nil {
		return nil
	}
	compiled, err := regexp.Compile(source)
	if err != nil {
		return nil
	}
	dotted := strings.HasPrefix(unescape(step), ".")
	return func(name string) bool { return (dotted || name[0] != '.') && compiled.MatchString(name) }
}

func unescape(step string) string {
	var name strings.Builder
	for i := 0; i < len(step); i++ {
		if step[i] == '\\' && i+1 < len(step) {
			i++
		}
		name.WriteByte(step[i])
	}
	return name.String()
}

// descend returns the matching entries of each folder. Short of the last step, they must be able to be folders.
func (s *search) descend(folders []string, matches func(string) bool, stepsPerByte int, last bool) []string {
	var found []string
	for _, folder := range folders {
		for _, entry := range s.entries(folder) {
			name := entry.Name()
			if !s.afford(&s.steps, entrySteps+stepsPerByte*len(name)) {
				return nil
			}
			if !last && entry.Type()&(fs.ModeDir|fs.ModeSymlink) == 0 || !matches(name) {
				continue
			}
			if !last {
				name += "/"
			}
			if s.afford(&s.fields, 1) && s.afford(&s.bytes, len(folder)+len(name)) {
				found = append(found, folder+name)
			}
		}
	}
	return found
}

// folders keeps the paths that are folders, and adds name to each.
func (s *search) folders(paths []string, name string) []string {
	var found []string
	for _, folder := range paths {
		if abs, ok := s.locate(folder); ok {
			if _, err := s.request.Scope.RealDir(abs); s.succeeded(err) {
				found = append(found, folder+name)
			}
		}
	}
	return found
}

func (s *search) entries(folder string) []fs.DirEntry {
	abs, ok := s.locate(folder)
	if !ok {
		return nil
	}
	entries, err := s.request.Scope.ReadDir(abs)
	if _, fromKernel := errors.AsType[syscall.Errno](err); !s.succeeded(err) && !fromKernel && refusalIn(err, "") == nil {
		// The folder is too large to list. To match nothing would be a wrong answer.
		s.refusal = events.Refuse(events.StageRun, events.CodeExpansion, "the glob %s cannot read a folder (%s): name the files", show(s.written), cause(err))
	}
	return entries
}

// locate pays for a look at a folder, and returns its absolute path.
func (s *search) locate(folder string) (string, bool) {
	if len(folder) > events.MaxPathBytes || !s.afford(&s.reads, 1+strings.Count(folder, "../")) {
		return "", false
	}
	abs, err := s.dir.locate(folder, s.request.Scope.RealDir)
	return abs, s.succeeded(err)
}

func (s *search) afford(from *budget, n int) bool {
	s.refusal = cmp.Or(s.refusal, from.spend(n, s.written))
	return s.refusal == nil
}

// succeeded weighs an error. A folder that cannot be read matches nothing, as
// in any shell. So does one out of reach, unless the caller named it.
func (s *search) succeeded(err error) bool {
	switch refusal := refusalIn(err, "the folder that the glob "+show(s.written)+" reads"); {
	case refusal == nil:
	case s.discovered:
		s.note("the glob " + show(s.written) + " passed over what lies outside the allowed paths")
	default:
		refusal.Message += "; quote the word if it is not meant as a glob"
		s.refusal = refusal
	}
	return err == nil
}
