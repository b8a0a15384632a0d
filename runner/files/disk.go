package files

import (
	"io"
	"io/fs"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

// This file holds each step that is a system call on this machine and an SFTP
// request on a remote host. All that decides and judges is above it, and is shared.

// handle is an open file: an *os.File or a remoteFile.
type handle interface {
	io.ReadWriteCloser
	io.ReaderAt
	io.WriterAt
	Truncate(size int64) error
	Sync() error
}

// descriptorOf is -1 for a remote file.
func descriptorOf(file handle) int {
	if local, ok := file.(*os.File); ok {
		return int(local.Fd())
	}
	return -1
}

func statOpen(file handle, stat *unix.Stat_t) error {
	remote, ok := file.(remoteFile)
	if !ok {
		return unix.Fstat(descriptorOf(file), stat)
	}
	info, err := remote.Stat()
	if err == nil {
		*stat = statOf(remote.Name(), info)
	}
	return errnoOf(err)
}

func changeMode(file handle, mode int64) error {
	if remote, ok := file.(remoteFile); ok {
		return errnoOf(remote.Chmod(fs.FileMode(mode))) // package sftp passes setuid, setgid and sticky in these bits too
	}
	return unix.Fchmod(descriptorOf(file), uint32(mode))
}

// readLink reads the link called name in a folder or, for "", the step itself.
func (r *route) readLink(at *step, name string) (string, error) {
	if r.view == nil {
		return readLinkAt(at.fd, name)
	}
	target, err := r.view.client.ReadLink(path.Join(at.path, name))
	return target, r.view.note(err)
}

// statEntry describes an entry of the folder at the route's end.
func (r *route) statEntry(name string, stat *unix.Stat_t) (err error) {
	if r.view == nil {
		return unix.Fstatat(r.last().fd, name, stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	*stat, err = r.view.lstat(path.Join(r.last().path, name))
	return err
}

// statAgain describes what now has the name at the route's end.
func (r *route) statAgain(stat *unix.Stat_t) (err error) {
	if r.view == nil {
		return unix.Fstatat(r.folder().fd, r.name(), stat, unix.AT_SYMLINK_NOFOLLOW)
	}
	r.view.forget(r.path())
	*stat, err = r.view.lstat(r.path())
	return err
}

func (r *route) makeFolder(name string) error {
	if r.view == nil {
		return unix.Mkdirat(r.last().fd, name, newFolderMode)
	}
	abs := path.Join(r.last().path, name)
	r.view.forget(abs)
	return r.view.explain(r.view.client.Mkdir(abs), abs)
}

func (r *route) unlink() error {
	if r.view == nil {
		return unix.Unlinkat(r.folder().fd, r.name(), 0)
	}
	return errnoOf(r.view.client.Remove(r.path()))
}

// disk describes the file system that holds the draft, or is zero.
func (d *draft) disk() (disk unix.Statfs_t) {
	if d.remote == nil {
		_ = unix.Fstatfs(descriptorOf(d.file), &disk) // a full disk also shows when it is written to
	} else if stat, err := d.remote.client.StatVFS(d.name); err == nil {
		disk.Blocks, disk.Bfree, disk.Bsize = stat.Blocks, stat.Bfree, int64(stat.Frsize)
	}
	return disk
}

// takeAttributes makes the draft fit to stand in for the target's file, or fails.
func (d *draft) takeAttributes(to *target) error {
	remote, ok := d.file.(remoteFile)
	switch {
	case to.view == nil:
		return copyAttributes(descriptorOf(d.file), descriptorOf(to.file), &to.stat)
	case !ok || !to.view.plain(to.path()):
		return unix.EXDEV // a draft that had to be kept on this machine, or a file that a rename would harm
	}
	if err := remote.Chown(int(to.stat.Uid), int(to.stat.Gid)); err != nil {
		return err
	}
	return changeMode(remote, modeOf(&to.stat))
}

// become gives the draft the target's name. If the target did not exist, it still must not.
func (d *draft) become(to *target) (err error) {
	switch {
	case d.remote == nil && to.exists():
		return d.replace(to.folder().fd, to.name())
	case d.remote == nil:
		return d.create(to.folder().fd, to.name())
	case to.exists():
		if err = d.remote.client.PosixRename(d.name, to.path()); isGeneric(err) {
			err = unix.EBUSY // as for a mount point, which SFTP has no word for
		}
	default:
		err = d.remote.explain(d.remote.client.Rename(d.name, to.path()), to.path())
	}
	if err == nil {
		d.name = ""
	}
	return errnoOf(err)
}
