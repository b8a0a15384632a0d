package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// landing holds a download until it has been verified, and then puts it at its target.
type landing struct {
	target   string
	existing fs.FileInfo // nil for a new file
	// stream is set for a target that is written to and never replaced, such as /dev/null.
	stream bool
	draft  *os.File
	// draftPath is "" while the draft has no name, so that even SIGKILL leaves nothing behind.
	draftPath string
}

// newLanding prepares for a download to a file, or to the entry called name of a folder.
func newLanding(to, name string) (*landing, error) {
	l := &landing{target: to}
	info, err := os.Stat(to)
	if err == nil && info.IsDir() {
		l.target = to + "/" + name // not Join, which would tidy away a .. that follows a link
		info, err = os.Stat(l.target)
	} else if to == "" || strings.HasSuffix(to, "/") {
		return nil, fmt.Errorf("%q is not a folder: create it first", to)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if _, err := os.Lstat(l.target); err == nil {
			return nil, fmt.Errorf("%s is a link that leads nowhere: remove it, or name the file itself", l.target)
		}
	case err != nil:
		return nil, err
	case info.IsDir():
		return nil, fmt.Errorf("%s is a folder: cp moves one file, so give that file's name", l.target)
	case !info.Mode().IsRegular() || isStdout(info):
		l.existing, l.stream = info, true
		return l, l.openDraft(os.TempDir() + "/")
	default:
		// Renaming over a file needs no right to write it, but a copy should.
		if err := unix.Access(l.target, unix.W_OK); err != nil {
			return nil, fmt.Errorf("cannot write %s: %w", l.target, err)
		}
		l.existing = info
		if l.target, err = filepath.EvalSymlinks(l.target); err != nil {
			return nil, err
		}
	}
	return l, l.openDraft(l.folder())
}

func isStdout(file fs.FileInfo) bool {
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(file, stdout)
}

// folder is the target's folder, with a slash at its end, or "".
func (l *landing) folder() string {
	folder, _ := filepath.Split(l.target)
	return folder
}

func draftName(folder string) string { return folder + ".qalsh-" + rand.Text() }

func (l *landing) openDraft(folder string) (err error) {
	l.draft, err = os.OpenFile(folder+".", os.O_RDWR|unix.O_TMPFILE, 0o600)
	if errors.Is(err, unix.EOPNOTSUPP) { // NFS and FAT have no unnamed files
		l.draftPath = draftName(folder)
		l.draft, err = os.OpenFile(l.draftPath, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", l.target, errors.Unwrap(err))
	}
	return nil
}

// keep puts the draft in place. A new file gets the source's permissions, less the umask, as with cp.
func (l *landing) keep(ctx context.Context, sourceMode fs.FileMode) error {
	if l.stream {
		_, err := await(ctx, l.pour)
		return err
	}
	umask := syscall.Umask(0o077)
	syscall.Umask(umask)
	mode := sourceMode.Perm() &^ fs.FileMode(umask)
	if l.existing != nil {
		mode = l.existing.Mode().Perm()
		// Only root can give a file away, and only a member can keep its group.
		owner := l.existing.Sys().(*syscall.Stat_t)
		_, _ = l.draft.Chown(-1, int(owner.Gid)), l.draft.Chown(int(owner.Uid), -1)
	}
	if err := errors.Join(l.draft.Chmod(mode), l.draft.Sync()); err != nil {
		return err
	}
	if l.draftPath == "" {
		l.draftPath = draftName(l.folder())
		unnamed := fmt.Sprintf("/proc/self/fd/%d", l.draft.Fd())
		if err := unix.Linkat(unix.AT_FDCWD, unnamed, unix.AT_FDCWD, l.draftPath, unix.AT_SYMLINK_FOLLOW); err != nil {
			return err
		}
	}
	return os.Rename(l.draftPath, l.target)
}

func (l *landing) pour() (written int64, err error) {
	to := os.Stdout // opened afresh, it would lose its place in a file
	if !isStdout(l.existing) {
		if to, err = os.OpenFile(l.target, os.O_WRONLY, 0); err != nil {
			return 0, err
		}
		defer to.Close()
	}
	if _, err := l.draft.Seek(0, io.SeekStart); err != nil {
		return 0, err
	}
	if written, err = io.Copy(to, l.draft); errors.Is(err, syscall.EPIPE) {
		return written, nil
	}
	return written, err
}

// discard removes what is left of the draft.
func (l *landing) discard() {
	l.draft.Close()
	if l.draftPath != "" {
		os.Remove(l.draftPath)
	}
}
