package shell

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"qalsh/events"
	"qalsh/events/line"
)

// descriptors are a command's open files, by number. A nil one is closed.
type descriptors [line.MaxDescriptor + 1]*os.File

// list is the descriptors as a process takes them.
func (d descriptors) list() []*os.File {
	n := len(d)
	for d[n-1] == nil {
		n--
	}
	return d[:n]
}

// redirection is a redirection with its word expanded.
type redirection struct {
	line.Redirect
	// text is a descriptor's number, a device, an absolute path or a here-document.
	text string
	// err is why it will fail when its turn comes.
	err error
}

var errAmbiguous = errors.New("ambiguous redirect")

// redirection expands a redirection and judges it, and changes nothing on disk.
func (x *executor) redirection(s session, redirect line.Redirect) (redirection, *events.Refusal) {
	r := redirection{Redirect: redirect}
	if r.Access == line.Here {
		var refusal *events.Refusal
		r.text, refusal = x.text(s, r.Target.Parts, r.Target.Text)
		return r, refusal
	}
	names, refusal := x.arguments(s, r.Target)
	if len(names) != 1 || refusal != nil {
		r.err = errAmbiguous
		return r, refusal
	}
	name := names[0]
	switch r.text = name; {
	case r.Copy || line.IsDevice(name):
		r.Access = line.None
		return r, nil
	case x.request.Remote != nil:
		return r, RefuseRemoteRedirection(events.StageRun, r.Target.Text)
	case name == "":
		r.err = syscall.ENOENT
	case len(name) > events.MaxPathBytes:
		r.err = syscall.ENAMETOOLONG
	default:
		r.text, r.err = s.dir.locate(name, x.request.Scope.RealDir)
	}
	if r.err != nil {
		return r, r.refusal(r.err)
	}
	// A trial that neither creates nor truncates finds what is refused while nothing has been touched.
	trial, err := x.request.Scope.Open(r.text, r.flags()&unix.O_ACCMODE)
	if err == nil {
		trial.Close()
	}
	if strings.HasSuffix(name, "/") || strings.HasSuffix(name, "/.") {
		r.err = syscall.ENOTDIR
	}
	return r, r.refusal(err)
}

func (r *redirection) refusal(err error) *events.Refusal {
	return refusalIn(err, "the redirection's file "+show(r.Target.Text))
}

func (r *redirection) flags() int {
	switch {
	case r.Stdin:
		return os.O_RDONLY
	case r.Append:
		return os.O_WRONLY | os.O_CREATE | os.O_APPEND
	}
	return os.O_WRONLY | os.O_CREATE | os.O_TRUNC
}

// redirect makes a command's redirections, in order. At one that fails, the command becomes a report of it.
func (x *executor) redirect(c *command) *events.Refusal {
	for _, r := range c.redirections {
		file, err := x.open(c, r)
		if err != nil {
			c.report, c.redirectFailed = failure(failedStatus, r.Target.Text, cause(err)), true
			return r.refusal(err)
		}
		c.streams[r.Descriptor] = file
		if r.Access == line.Write {
			x.ran, x.touched = true, true
		}
	}
	return nil
}

func (x *executor) open(c *command, r redirection) (*os.File, error) {
	switch {
	case r.err != nil:
		return nil, r.err
	case r.Access == line.Here:
		return c.own(memoryFile(r.text))
	case r.Access != line.None:
		return c.own(x.request.Scope.Open(r.text, r.flags()))
	case r.text == os.DevNull:
		return c.own(os.OpenFile(os.DevNull, r.flags()&unix.O_ACCMODE, 0))
	}
	source := r.source()
	if c.streams[source] == nil || r.Stdin != (source == 0) {
		return nil, syscall.EBADF
	}
	return c.streams[source], nil
}

// source is the descriptor that a redirection copies.
func (r *redirection) source() int {
	switch r.text {
	case "/dev/stdout":
		return 1
	case "/dev/stderr":
		return 2
	}
	source, _ := strconv.Atoi(r.text) // a copy's number was checked by the parser, and /dev/stdin is 0
	return source
}

// memoryFile returns a file that holds content and is on no disk.
func memoryFile(content string) (*os.File, error) {
	fd, err := unix.MemfdCreate("qalsh", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "memory")
	if _, err := file.WriteAt([]byte(content), 0); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// pipe is os.Pipe without the non-blocking mode, which programs do not expect.
func pipe() (read, write *os.File, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(ends[0]), "pipe"), os.NewFile(uintptr(ends[1]), "pipe"), nil
}
