package files

import (
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const (
	// maxLinks is the kernel's own bound on the links in one path.
	maxLinks = 40
	// maxDepth bounds the descriptors that one route holds.
	maxDepth = 256
	// procRootInode is the inode number of the folder at which procfs is mounted.
	procRootInode = 1
)

var (
	errHidden  = errors.New(reasonHidden)
	errProcess = errors.New("exposes a process's memory, environment or descriptors, which are never in reach")
	errFolder  = errors.New("it is a folder")
)

// privateInProc names what procfs reveals of a process's or the kernel's insides.
var privateInProc = []string{"mem", "environ", "auxv", "pagemap", "syscall", "fd", "fdinfo", "map_files", "kcore", "kmsg"}

// inode identifies a file under any of its names.
type inode struct{ device, number uint64 }

func inodeOf(stat *unix.Stat_t) inode { return inode{stat.Dev, stat.Ino} }

// step is a file or folder held by an O_PATH descriptor, which pins it without opening it.
type step struct {
	fd     int
	path   string // holds no link
	stat   unix.Stat_t
	inProc bool
}

func (s *step) kind() uint32 { return s.stat.Mode & unix.S_IFMT }

// route is where a path really leads.
type route struct {
	steps   []step   // from / down to the deepest name that was reached
	missing []string // the names after that, up to any ..
	links   []string // where each link that was followed lies
	detours []string // folders that a link entered only to leave by ..
	view    *view    // nil on this machine
}

// walk follows abs as the kernel would, but a name at a time, so that a route's
// path is known to be the way to what it holds. It enters nothing that is
// hidden. The route is returned even with an error, and must be closed. That
// the last names do not exist is no error.
func walk(on *view, abs string, followLast bool, hidden func(*step) bool) (*route, error) {
	r := &route{view: on}
	if err := r.enter("/"); err != nil {
		return r, err
	}
	descended := false
	for pending := names(abs); len(pending) > 0; {
		name, rest := pending[0], pending[1:]
		if r.last().kind() != unix.S_IFDIR {
			return r, r.stopAt(pending, unix.ENOTDIR)
		}
		if name == ".." {
			if descended {
				r.detours = append(r.detours, r.last().path)
			}
			r.backTo(max(1, len(r.steps)-1))
			pending, descended = rest, false
			continue
		}
		if err := r.enter(name); err != nil {
			return r, r.stopAt(pending, err)
		}
		if hidden != nil && hidden(r.last()) {
			return r, r.stopAt(rest, errHidden)
		}
		descended = r.last().kind() != unix.S_IFLNK || len(rest) == 0 && !followLast
		if !descended {
			target, err := r.follow()
			if err != nil {
				return r, r.stopAt(rest, err)
			}
			rest = append(names(target), rest...)
		}
		pending = rest
	}
	return r, nil
}

func names(abs string) []string {
	return slices.DeleteFunc(strings.Split(abs, "/"), func(name string) bool { return name == "" || name == "." })
}

// enter adds the step called name in the last folder. It does not follow a link.
func (r *route) enter(name string) error {
	parent := step{fd: unix.AT_FDCWD}
	if len(r.steps) > 0 {
		parent = *r.last()
	}
	switch {
	case len(r.steps) == maxDepth:
		return unix.ENAMETOOLONG
	case parent.inProc && slices.Contains(privateInProc, name):
		return errProcess
	case r.view != nil:
		return r.enterRemote(&parent, name)
	}
	// Without O_DIRECTORY, O_PATH does not trigger an automount.
	fd, err := openAt(parent.fd, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_DIRECTORY, 0)
	if errors.Is(err, unix.ENOTDIR) {
		fd, err = openAt(parent.fd, name, unix.O_PATH|unix.O_NOFOLLOW, 0)
	}
	if err != nil {
		return err
	}
	r.steps = append(r.steps, step{fd: fd, path: path.Join(parent.path, name), inProc: parent.inProc})
	next := r.last()
	if err = unix.Fstat(fd, &next.stat); err == nil && next.stat.Dev != parent.stat.Dev {
		var mounted unix.Statfs_t
		err = unix.Fstatfs(fd, &mounted)
		next.inProc = mounted.Type == unix.PROC_SUPER_MAGIC
	}
	if err != nil {
		r.backTo(len(r.steps) - 1)
	}
	return err
}

// follow reads the link that is the last step, and goes back to where its target starts.
func (r *route) follow() (target string, err error) {
	const shared = unix.S_ISVTX | unix.S_IWOTH
	link, folder := r.last(), r.folder()
	r.links = append(r.links, link.path)
	switch {
	case len(r.links) > maxLinks:
		return "", unix.ELOOP
	case folder.inProc && folder.stat.Ino != procRootInode:
		return "", errProcess // a magic link: root, cwd, exe, ns/*
	case folder.stat.Mode&shared == shared && link.stat.Uid != folder.stat.Uid && int(link.stat.Uid) != r.view.user():
		return "", unix.EACCES // another user planted it, as fs.protected_symlinks has it
	}
	if target, err = r.readLink(link, ""); err != nil {
		return "", err
	}
	r.backTo(len(r.steps) - 1)
	if path.IsAbs(target) {
		r.backTo(1)
	}
	return target, nil
}

// stopAt ends a walk that has names left.
func (r *route) stopAt(left []string, err error) error {
	if up := slices.Index(left, ".."); up >= 0 {
		r.missing = left[:up]
		return err
	}
	r.missing = left
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

func (r *route) backTo(depth int) {
	for _, left := range r.steps[depth:] {
		_ = unix.Close(left.fd) // nothing was written through it
	}
	r.steps = r.steps[:depth]
}

func (r *route) close()       { r.backTo(0) }
func (r *route) exists() bool { return len(r.missing) == 0 }
func (r *route) last() *step  { return &r.steps[len(r.steps)-1] }
func (r *route) name() string { return path.Base(r.path()) }

// folder is the folder that holds the route's end, or the deepest one that exists.
func (r *route) folder() *step {
	if r.exists() && len(r.steps) > 1 {
		return &r.steps[len(r.steps)-2]
	}
	return r.last()
}

// path is the route's end, spelt without links.
func (r *route) path() string {
	if len(r.steps) == 0 {
		return ""
	}
	return path.Join(r.last().path, strings.Join(r.missing, "/"))
}

// openFile opens the regular file at the route's end, and no other, whatever has since happened to its name.
func (r *route) openFile(flag int) (handle, error) {
	switch {
	case !r.exists():
		return nil, unix.ENOENT
	case r.last().kind() == unix.S_IFDIR:
		return nil, errFolder
	case r.last().kind() != unix.S_IFREG:
		return nil, errors.New("it is a " + kindName(r.last().kind()) + ", not a regular file")
	case r.view != nil:
		return r.view.open(r.path(), flag)
	}
	file, err := openFileAt(unix.AT_FDCWD, descriptorPath(r.last().fd), flag, 0, r.path())
	if err != nil {
		return nil, err
	}
	return file, nil
}

// openFolder opens the folder at the route's end.
func (r *route) openFolder(flag int) (*os.File, error) {
	if !r.exists() {
		return nil, unix.ENOENT
	}
	return openFileAt(r.last().fd, ".", flag|unix.O_DIRECTORY, 0, r.path())
}

func descriptorPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func openAt(folder int, name string, flag int, mode uint32) (int, error) {
	for {
		if fd, err := unix.Openat(folder, name, flag|unix.O_CLOEXEC, mode); !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func openFileAt(folder int, name string, flag int, mode uint32, label string) (*os.File, error) {
	fd, err := openAt(folder, name, flag, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), label), nil
}

func readLinkAt(folder int, name string) (string, error) {
	var target [unix.PathMax]byte
	n, err := unix.Readlinkat(folder, name, target[:])
	if err != nil {
		return "", err
	}
	return string(target[:n]), nil
}
