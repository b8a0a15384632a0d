package runner

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/events/text"
	"qalsh/runner/proctree"
	"qalsh/runner/shell"
)

// closedFD, in a process's files, leaves that descriptor closed.
const closedFD = ^uintptr(0)

// missingError says that a program is not installed.
type missingError struct{}

func (missingError) Error() string        { return "not installed, or not on the policy's path" }
func (missingError) Is(target error) bool { return target == fs.ErrNotExist }

// start starts a program in a tree, with no shell. Only a missing program is an fs.ErrNotExist.
func start(tree *proctree.Tree, p shell.Process) (*proctree.Process, error) {
	if len(p.Argv) == 0 {
		return nil, errors.New("no program is named")
	}
	program, err := locate(p.Argv[0], p.Path)
	if err != nil {
		return nil, err
	}
	attr := syscall.ProcAttr{Dir: p.Dir, Env: p.Env, Files: make([]uintptr, len(p.Files))}
	for i, file := range p.Files {
		if attr.Files[i] = closedFD; file != nil {
			attr.Files[i] = file.Fd()
		}
	}
	process, err := tree.Start(program, p.Argv, &attr)
	runtime.KeepAlive(p.Files)
	if err != nil {
		return nil, explain(err, program, p.Dir)
	}
	return process, nil
}

// locate finds a program. A name with a slash is a path; any other is looked
// for in the absolute folders of searchPath, and so never where the command runs.
func locate(name, searchPath string) (string, error) {
	if strings.Contains(name, "/") {
		return name, nil
	}
	var failure error = missingError{}
	for dir := range strings.SplitSeq(searchPath, ":") {
		program := dir + "/" + name
		var stat unix.Stat_t
		if !filepath.IsAbs(dir) || unix.Stat(program, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
			continue
		}
		if failure = syscall.Access(program, unix.X_OK); failure == nil {
			return program, nil
		}
	}
	return "", failure
}

// explain tells apart the failures that share an errno: the folder's, the program's and its interpreter's.
func explain(err error, program, dir string) error {
	if !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTDIR) && !errors.Is(err, unix.EACCES) {
		return err
	}
	if dirErr := syscall.Access(dir+"/.", unix.X_OK); dirErr != nil {
		return fmt.Errorf("cannot enter the working directory %s: %s", text.Quote(dir), dirErr.Error())
	}
	if !filepath.IsAbs(program) {
		program = dir + "/" + program
	}
	switch {
	case errors.Is(err, unix.EACCES):
		return err
	case syscall.Access(program, unix.F_OK) == nil:
		return errors.New("its interpreter is not installed")
	}
	return missingError{}
}

func exitOf(status unix.WaitStatus) shell.Exit {
	if status.Signaled() {
		return shell.Exit{Signal: int(status.Signal())}
	}
	return shell.Exit{Code: status.ExitStatus()}
}
