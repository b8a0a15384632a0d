package policy

import (
	"cmp"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"qalsh/events/document"
	"qalsh/events/line"
	"qalsh/events/text"
	"qalsh/runner/sandbox"
	"qalsh/stages/policy/programs"
)

// checkSafety refuses a policy that could not hold, or that admits nothing.
func (p *Policy) checkSafety(doc *document.Document) {
	if len(p.rules.all)+len(p.scope.Read)+len(p.scope.Write) == 0 {
		doc.Fail(p.lines["deny_commands"], "this policy admits nothing, since what no rule admits is refused: "+
			"add allowed_commands, allow_commands or files (to deny a few commands and admit the rest, add `allow_commands: [\"*\"]`)")
	}
	if covers(p.realScope.Hidden, p.realWorkdir) {
		doc.Fail(p.lines["workdir"], "workdir %s is among qalsh's own files, which commands cannot reach: choose another folder", text.Quote(p.Workdir))
	}
	confined := p.remote != nil || p.user.UID != os.Geteuid() || p.confinement.Sandbox != sandbox.Auto
	// Another user is held back by the file's owner and mode, and with the sandbox off there is nothing to leave.
	if danger := p.writableNotifier(); danger != "" && p.user.UID == os.Geteuid() && p.confinement.Sandbox != sandbox.Off {
		doc.Fail(p.lines["notify"], "%s", danger)
	}
	restricted := true
	for _, r := range p.rules.all {
		if r.anyCommand != "" && !confined {
			doc.Fail(r.line, "%s amounts to any command (%s), which could reach qalsh's own keys and policy. Narrow the rule, or set one of: "+
				"`run_as` another user, `sandbox: strict`, or `sandbox: off` to accept that", document.Show(r.usage), r.anyCommand)
		}
		// Writing gains a caller nothing where it can already run anything without approval.
		if r.anyCommand != "" && len(r.callers) == 0 && !r.terms.manual {
			restricted = false
		}
	}
	if restricted && len(p.writable()) > 0 {
		p.checkWriting(doc)
	}
}

// writableNotifier says which notify command a caller could rewrite, or returns "".
func (p *Policy) writableNotifier() string {
	for _, notify := range p.Notify {
		for _, file := range p.filesRun(&form{dir: p.Workdir, risk: programs.Assess(programs.Shape{Words: notify.Command})}) {
			if p.isWritable(file) {
				return "files.write covers " + text.Quote(file) + ", which notify runs as the daemon's user, outside any sandbox: move it elsewhere"
			}
		}
	}
	return ""
}

// writable returns the roots that some caller can write under, by both their names.
func (p *Policy) writable() []string {
	if p.scope.ReadOnly {
		return nil
	}
	return slices.Concat(p.scope.Write, p.realScope.Write)
}

// checkWriting refuses a policy under which writing a file would change what a rule runs.
func (p *Policy) checkWriting(doc *document.Document) {
	const cure = "Keep programs and writable files in separate folders"
	roots := p.writable()
	for dir := range strings.SplitSeq(p.Path, ":") {
		inside := func(root string) bool { return path.Dir(root) == dir || path.Dir(root) == p.resolved(dir) }
		if len(p.rules.all) > 0 && (p.isWritable(dir) || slices.ContainsFunc(roots, inside)) {
			doc.Fail(p.lines["files"], "files.write covers %s, which is on path, so a caller could replace a program that a rule admits. %s", text.Quote(dir), cure)
		}
	}
	for _, r := range p.rules.all {
		for i := range r.forms {
			for _, file := range p.filesRun(&r.forms[i]) {
				// A pattern's star can stand for folders beneath its own.
				start, _, starry := strings.Cut(file, "*")
				beneath := func(root string) bool { return starry && strings.HasPrefix(root, start) }
				if p.isWritable(start) || p.isWritable(path.Dir(start)) || slices.ContainsFunc(roots, beneath) {
					doc.Fail(r.line, "files.write (line %d) covers the folder of %s, so a caller could change what this rule runs. %s", p.lines["files"], text.Quote(file), cure)
				}
			}
		}
	}
}

func (p *Policy) isWritable(abs string) bool {
	roots := p.writable()
	return len(roots) > 0 && (covers(roots, abs) || covers(roots, p.resolved(abs)))
}

// covers reports whether a path is one of the roots or beneath one.
func covers(roots []string, abs string) bool {
	return slices.ContainsFunc(roots, func(root string) bool {
		return root == abs || strings.HasPrefix(abs, strings.TrimSuffix(root, "/")+"/")
	})
}

// filesRun returns the programs and scripts that a form runs, as absolute paths.
func (p *Policy) filesRun(f *form) (paths []string) {
	for _, program := range f.risk.Programs {
		if strings.Contains(program, "/") {
			paths = append(paths, locate(f.dir, program))
		} else if found := p.lookPath(program); found != "" {
			paths = append(paths, found)
		}
	}
	for _, script := range f.risk.Scripts {
		paths = append(paths, locate(f.dir, script))
	}
	return paths
}

// lookPath finds a bare name on the policy's path, or returns "".
func (p *Policy) lookPath(name string) string {
	for dir := range strings.SplitSeq(p.Path, ":") {
		if file := filepath.Join(dir, name); p.isProgram(file) {
			return file
		}
	}
	return ""
}

func (p *Policy) isProgram(file string) bool {
	info, err := p.stat(file)
	return err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0
}

// programDirs lists the policy's path and the system's own folders of programs.
func (p *Policy) programDirs() []string {
	return strings.Split(p.Path+":/usr/bin:/bin:/usr/sbin:/sbin", ":")
}

// assess works out what a rule can run, and where each of its forms must run.
func (p *Policy) assess(r *rule) {
	dir, realDir := p.Workdir, p.realWorkdir
	for i := range r.forms {
		f := &r.forms[i]
		f.dir, f.realDir = dir, realDir
		f.risk = p.riskOf(f, r.stdin)
		if f.risk.Project && p.isWritable(dir) {
			f.risk.AnyCommand = cmp.Or(f.risk.AnyCommand, "it runs what the files in "+text.Quote(dir)+" say, and files.write covers them")
		}
		r.anyCommand = cmp.Or(r.anyCommand, f.risk.AnyCommand)
		f.pinned = f.namesRelative() || f.risk.Project && f.risk.AnyCommand == ""
		if target := f.cdTarget(); target != "" && f.then != line.Pipe {
			dir, realDir = target, p.resolved(target)
		}
	}
}

// cdTarget returns the folder that the form changes to, if it is a cd with no wildcard.
func (f *form) cdTarget() string {
	if len(f.words) != 2 || f.words[0] != "cd" || strings.Contains(f.words[1], "*") || strings.HasPrefix(f.words[1], "-") {
		return ""
	}
	return locate(f.dir, f.words[1])
}

// namesRelative reports whether the form would run something else in another directory.
func (f *form) namesRelative() bool {
	relative := func(word string) bool { return !path.IsAbs(word) && !strings.HasPrefix(word, "*") }
	return f.cdTarget() != "" && relative(f.words[1]) ||
		slices.ContainsFunc(f.risk.Scripts, relative) ||
		slices.ContainsFunc(f.risk.Programs, func(word string) bool { return relative(word) && strings.Contains(word, "/") }) ||
		// The script of an interpreter that is not known.
		slices.ContainsFunc(f.words[1:], func(word string) bool { return relative(word) && !isOption(word) && programs.IsScriptName(word) })
}
