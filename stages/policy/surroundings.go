package policy

import (
	"slices"
	"strings"

	"qalsh/events"
	"qalsh/events/line"
)

// checkSurroundings judges what a command does besides starting a program: the
// variables that it sets and the files that the shell touches for it. The
// worker checks the files again, on the real file system.
func (j *judging) checkSurroundings(c *command) *events.Refusal {
	w := c.written
	if refusal := j.checkDirect(w); refusal != nil {
		return refusal
	}
	for _, name := range w.Assigns {
		if !j.policy.admitsVariable(j.Caller, name) {
			return j.refuseVariable("setting", name)
		}
	}
	for _, name := range w.Unsets {
		if !j.policy.admitsVariable(j.Caller, name) && matchesAny(powerfulVariables(), name) {
			return j.refuseVariable("unsetting", name)
		}
	}
	for i := range w.Redirects {
		if refusal := j.checkRedirect(&w.Redirects[i], c); refusal != nil {
			return refusal
		}
	}
	for i := range w.Words {
		if dir, isKnown := j.globDir(&w.Words[i]); isKnown {
			if refusal := j.checkPath(locate(c.dir, dir), false); refusal != nil {
				return refuse(refusal.Code, "the glob %s would list a folder (quote it if it is only text): %s", showWritten(w.Words[i].Text), refusal.Message)
			}
		}
	}
	if w.Builtin && len(c.words) > 0 && c.words[0] == "cd" {
		if target := j.cdTarget(c); target != "" && !j.sameDir(target, j.policy.Workdir, j.policy.realWorkdir) {
			return inCommand(c, j.checkPath(target, false))
		}
	}
	return nil
}

func inCommand(c *command, refusal *events.Refusal) *events.Refusal {
	if refusal == nil {
		return nil
	}
	return refuse(refusal.Code, "in %s: %s", c.show(), refusal.Message)
}

func (j *judging) checkRedirect(r *line.Redirect, c *command) *events.Refusal {
	if r.Access != line.Read && r.Access != line.Write {
		return nil
	}
	write := r.Access == line.Write
	if name, known := j.valueOf(&r.Target); known && locate(c.dir, name) != "" {
		return inCommand(c, j.checkPath(locate(c.dir, name), write))
	}
	switch {
	case write && j.scope.ReadOnly:
		return refuse(events.CodeReadOnly, "%s redirects into a file, and the policy sets read_only", c.show())
	case len(j.scope.Write) == 0 && (write || len(j.scope.Read) == 0):
		return refuse(events.CodePath, "%s redirects to a file, and the policy allows that nowhere", c.show())
	}
	return nil
}

// checkPath passes a path that is not known yet, which is "".
func (j *judging) checkPath(abs string, write bool) *events.Refusal {
	if abs == "" {
		return nil
	}
	refusal := j.scope.Admits(abs, write)
	// A chat's directory can come with its links followed.
	if refusal != nil && refusal.Code == events.CodePath && j.policy.realScope.Admits(abs, write) == nil {
		return nil
	}
	return refusal
}

// globDir returns the first folder that a glob has to list, if the word is one and that is known.
func (j *judging) globDir(w *line.Word) (dir string, known bool) {
	if !w.Glob || slices.ContainsFunc(w.Parts, func(part line.Part) bool { return part.Kind == line.Variable }) {
		return "", false
	}
	start := ""
	for _, part := range w.Parts {
		if part.Kind == line.Home {
			if start += j.home(); j.home() == "" {
				return "", false
			}
			continue
		}
		if wild := strings.IndexAny(part.Text, "*?["); wild >= 0 && !part.Quoted {
			start += part.Text[:wild]
			return start[:strings.LastIndexByte(start, '/')+1] + ".", true
		}
		start += part.Text
	}
	return "", false
}
