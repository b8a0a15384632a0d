package policy

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	"qalsh/events/text"
	"qalsh/stages/policy/programs"
)

// riskOf works out what the commands that a form admits can run.
func (p *Policy) riskOf(f *form, stdin bool) programs.Risk {
	shape := programs.Shape{Words: f.words, Stdin: stdin}
	var fixedOperands []string
	switch star := slices.IndexFunc(f.words, func(word string) bool { return strings.Contains(word, "*") }); {
	case f.pattern != nil && star == 0:
		return programs.Risk{AnyCommand: p.dangerousMatch(f), Programs: f.words[:1]}
	case f.pattern != nil && star > 0:
		shape.Words, shape.AnyOption, shape.Operands = f.words[:star], true, true
		shape.Partial, _, _ = strings.Cut(f.words[star], "*")
	case f.grammar != nil:
		shape.Options = slices.Collect(maps.Keys(f.grammar.flags))
		for _, v := range []*values{cmp.Or(f.grammar.first, &values{}), &f.grammar.operands} {
			shape.Operands = shape.Operands || v.read || v.write
			for _, pattern := range v.patterns {
				if strings.Contains(pattern.String(), "*") {
					shape.Operands = true
				} else {
					fixedOperands = append(fixedOperands, pattern.String())
				}
			}
		}
	case f.pattern == nil && !f.exact:
		shape.AnyOption, shape.Operands = true, true
	}
	risk := programs.Assess(shape)
	for _, operand := range fixedOperands {
		shape.Words = append(slices.Clip(f.words), operand)
		more := programs.Assess(shape)
		risk.AnyCommand, risk.Project = cmp.Or(risk.AnyCommand, more.AnyCommand), risk.Project || more.Project
		risk.Programs = append(risk.Programs, more.Programs[min(len(risk.Programs), len(more.Programs)):]...)
		risk.Scripts = append(risk.Scripts, more.Scripts...)
	}
	return risk
}

// dangerousMatch says which installed program makes a wildcard in a program's name amount to any command.
func (p *Policy) dangerousMatch(f *form) string {
	start, _, _ := strings.Cut(f.words[0], "*")
	if start == "" {
		return "it admits any program"
	}
	dirs := strings.Split(p.Path, ":")
	bare := !strings.Contains(start, "/")
	if !bare {
		folder, name := path.Split(start)
		folder = locate(f.dir, folder)
		dirs, start = append(p.programDirs(), folder), strings.TrimSuffix(folder, "/")+"/"+name
	}
	for _, dir := range dirs {
		prefix := start
		if bare {
			prefix = path.Join(dir, start)
		}
		for _, file := range p.dangerousIn(dir) {
			if strings.HasPrefix(file, prefix) {
				return "its * also admits " + text.Quote(file)
			}
		}
	}
	return ""
}

// dangerousIn lists the programs in a folder that amount to any command. It is for loading only.
func (p *Policy) dangerousIn(dir string) []string {
	files, listed := p.dangerous[dir]
	if listed {
		return files
	}
	// A folder that cannot be listed shows no danger, and Check reports one that is missing.
	entries, _ := p.readDir(dir)
	for _, entry := range entries {
		if programs.Dangerous(entry.Name()) {
			files = append(files, path.Join(dir, entry.Name()))
		}
	}
	p.dangerous[dir] = files
	return files
}
