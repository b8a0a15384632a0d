package shell

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"qalsh/events"
)

// builtin works out what a built-in command says, and what it does to c.after.
// It has no other effect, so it can be judged with the rest of its pipeline.
func (x *executor) builtin(c *command) (*report, *events.Refusal) {
	if len(c.argv) == 0 {
		return &report{}, nil
	}
	switch args := c.argv[1:]; c.argv[0] {
	case "false":
		return &report{status: failedStatus}, nil
	case "exit":
		c.exits = true
		return exit(c.after.status, args), nil
	case "pwd":
		return pwd(c.after.dir, args), nil
	case "cd":
		return x.cd(c, args)
	case "export":
		before := c.after
		c.after.vars = before.vars.clone()
		return &report{}, x.assign(before, c.after.vars, c.Exports, true)
	case "unset":
		c.after.vars = c.after.vars.clone()
		for _, name := range c.Unsets {
			c.after.vars.own[name] = variable{}
			if _, inBase := c.after.vars.base[name]; !inBase && x.request.Mode == Checked {
				delete(c.after.vars.own, name)
			}
		}
		return &report{}, c.after.vars.fit()
	}
	return &report{}, nil
}

func exit(last int, args []string) *report {
	if len(args) > 0 && args[0] == "--" {
		args = args[1:]
	}
	if len(args) == 0 {
		return &report{status: last}
	}
	status, err := strconv.ParseInt(strings.Trim(args[0], " \t"), 10, 64)
	switch {
	case err != nil:
		return failure(misuseStatus, "exit", "numeric argument required")
	case len(args) > 1:
		return failure(failedStatus, "exit", "too many arguments")
	}
	return &report{status: int(status & 0xff)}
}

// linkOptions reads the -L and -P of cd and pwd.
func linkOptions(args []string) (physical bool, operands []string, ok bool) {
	for i, arg := range args {
		switch {
		case arg == "--":
			return physical, args[i+1:], true
		case len(arg) < 2 || arg[0] != '-':
			return physical, args[i:], true
		case strings.Trim(arg[1:], "LP") != "":
			return false, nil, false
		}
		physical = strings.HasSuffix(arg, "P")
	}
	return physical, nil, true
}

const badLinkOption = "invalid option; there are -L and -P"

func pwd(dir directory, args []string) *report {
	switch physical, _, ok := linkOptions(args); {
	case !ok:
		return failure(misuseStatus, "pwd", badLinkOption)
	case physical:
		return &report{stdout: dir.real + "\n"}
	}
	return &report{stdout: dir.logical + "\n"}
}

func (x *executor) cd(c *command, args []string) (*report, *events.Refusal) {
	from := c.after.dir
	physical, operands, ok := linkOptions(args)
	back := len(operands) == 1 && operands[0] == "-"
	var target string
	switch home := c.vars.get("HOME"); {
	case !ok:
		return failure(misuseStatus, "cd", badLinkOption), nil
	case len(operands) > 1:
		return failure(failedStatus, "cd", "too many arguments"), nil
	case len(operands) == 0 && !home.set:
		return failure(failedStatus, "cd", "HOME not set"), nil
	case len(operands) == 0:
		target = home.value
	case back && from.previous == "":
		return failure(failedStatus, "cd", "OLDPWD not set"), nil
	case back:
		target = from.previous
	default:
		target = operands[0]
	}
	to, err := x.reach(from, target, physical)
	if err != nil {
		return failure(failedStatus, c.Text, cause(err)), refusalIn(err, "the folder in `"+show(c.Text)+"`")
	}
	to.previous = from.logical
	c.after.dir = to
	if back {
		return &report{stdout: target + "\n"}, nil
	}
	return &report{}, nil
}

// reach finds where cd leads. As in bash, ".." first undoes the step before
// it, link or not, and failing that means what it does to the kernel.
func (x *executor) reach(from directory, target string, physical bool) (directory, error) {
	logical := path.Join(from.logical, target)
	if path.IsAbs(target) {
		logical = path.Clean(target)
	}
	if len(target) > events.MaxPathBytes || len(logical) > events.MaxPathBytes {
		return from, syscall.ENAMETOOLONG
	}
	located, err := from.locate(target, x.request.Scope.RealDir)
	if err != nil {
		return from, err
	}
	if !physical {
		to, err := x.admit(from, logical)
		if err == nil || located == logical || refusalIn(err, "") != nil {
			return to, err
		}
	}
	to, err := x.admit(from, located)
	to.logical = to.real
	return to, err
}

// admit returns a directory that the line may work in.
func (x *executor) admit(from directory, abs string) (directory, error) {
	if abs == path.Clean(x.request.Workdir) {
		return trusted(from.remote, abs)
	}
	known := []directory{from, x.start}
	if i := slices.IndexFunc(known, func(d directory) bool { return d.logical == abs && d.intact() == nil }); i >= 0 {
		return known[i], nil
	}
	resolved, err := x.request.Scope.RealDir(abs)
	if err != nil {
		return from, err
	}
	if from.remote != nil {
		to, err := trusted(from.remote, resolved)
		to.logical = abs
		return to, err
	}
	identity, err := enter(resolved)
	return directory{logical: abs, real: resolved, identity: identity}, err
}
