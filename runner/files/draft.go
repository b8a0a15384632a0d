package files

import (
	"crypto/rand"
	"errors"
	"os"
	"path"

	"golang.org/x/sys/unix"
)

const (
	privateMode = 0o600
	// writebackBytes is how much of a draft may gather before the disk is set to work on it.
	writebackBytes = 4 << 20
)

// draft is a file's next content. It has no name until it is whole, so that
// nothing is left behind however the process ends.
type draft struct {
	file          handle
	size, flushed int64
	// The draft's temporary name, while it has one.
	folder int
	name   string
	// remote is the host that holds the draft, or nil. There it always has a name, which is a whole path.
	remote *Remote
}

// newDraft starts a draft in the folder dir, which is relative to a descriptor that must outlive it.
func newDraft(folder int, dir string, mode uint32) (*draft, error) {
	file, err := openFileAt(folder, dir, os.O_RDWR|unix.O_TMPFILE, mode, "draft")
	if errors.Is(err, unix.EOPNOTSUPP) {
		return newNamedDraft(folder, dir, mode)
	}
	return &draft{file: file}, err
}

// newNamedDraft is for file systems without O_TMPFILE, such as NFS.
func newNamedDraft(folder int, dir string, mode uint32) (*draft, error) {
	name := path.Join(dir, temporaryName())
	file, err := openFileAt(folder, name, os.O_RDWR|os.O_CREATE|os.O_EXCL, mode, "draft")
	return &draft{file: file, folder: folder, name: name}, err
}

func temporaryName() string { return ".qalsh-" + rand.Text() }

func (d *draft) Write(chunk []byte) (int, error) {
	n, err := d.file.Write(chunk)
	if d.size += int64(n); d.size-d.flushed >= writebackBytes && d.remote == nil {
		// Only a head start: the sync at the end reports any error.
		_ = unix.SyncFileRange(descriptorOf(d.file), d.flushed, d.size-d.flushed, unix.SYNC_FILE_RANGE_WRITE)
		d.flushed = d.size
	}
	return n, err
}

// create gives the draft a name that must not exist yet.
func (d *draft) create(folder int, name string) error {
	if d.name == "" {
		return unix.Linkat(unix.AT_FDCWD, descriptorPath(descriptorOf(d.file)), folder, name, unix.AT_SYMLINK_FOLLOW)
	}
	err := unix.Renameat2(d.folder, d.name, folder, name, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EINVAL) { // NFS has hard links instead
		return unix.Linkat(d.folder, d.name, folder, name, 0)
	}
	return err
}

// replace puts the draft in the place of a file.
func (d *draft) replace(folder int, name string) error {
	if d.name != "" {
		return unix.Renameat(d.folder, d.name, folder, name)
	}
	// Linux cannot link over a name, so the draft has one of its own between these two calls.
	temporary := temporaryName()
	if err := d.create(folder, temporary); err != nil {
		return err
	}
	err := unix.Renameat(folder, temporary, folder, name)
	if err != nil {
		_ = unix.Unlinkat(folder, temporary, 0) // the rename's error is the one to report
	}
	return err
}

// discard ends a draft, whether or not it has become a file.
func (d *draft) discard() {
	_ = d.file.Close() // it has been synced, or is unwanted
	if d.remote != nil && d.name != "" {
		_ = d.remote.client.Remove(d.name) // nothing more can be done over a lost link
	} else if d.name != "" {
		_ = unix.Unlinkat(d.folder, d.name, 0) // gone already if it was renamed
	}
}
