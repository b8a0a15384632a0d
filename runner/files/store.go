package files

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"golang.org/x/sys/unix"
)

// store makes content the target's, whole and durably.
func (to *target) store(content []byte) error {
	if err := to.makeParents(); err != nil {
		return err
	}
	d, err := to.newDraft(newFileMode)
	if to.exists() && cannotRename(err) {
		return to.overwrite(bytes.NewReader(content), int64(len(content)))
	}
	if err != nil {
		return err
	}
	defer d.discard()
	if _, err := d.Write(content); err != nil {
		return err
	}
	return to.put(d)
}

// newDraft starts a draft beside the target. Mode is for a file that does not exist yet.
func (to *target) newDraft(mode uint32) (*draft, error) {
	if to.exists() {
		mode = privateMode
	}
	if to.view != nil {
		return to.view.newDraft(to.folder().path, mode)
	}
	return newDraft(to.folder().fd, ".", mode)
}

// cannotRename reports whether err means that the file's folder is closed to
// us, or that the file is a mount point.
func cannotRename(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, unix.EROFS) || errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EXDEV)
}

// put makes a finished draft the target: by a rename, which is atomic, unless
// that would cut a hard link or lose an attribute.
func (to *target) put(d *draft) error {
	if !to.exists() {
		return to.create(d)
	}
	if to.stat.Nlink > 1 || d.takeAttributes(to) != nil {
		return to.overwrite(d.file, d.size)
	}
	if err := d.file.Sync(); err != nil {
		return err
	}
	if err := to.checkUnchanged(); err != nil {
		return err
	}
	err := d.become(to)
	if cannotRename(err) {
		return to.overwrite(d.file, d.size)
	}
	if err != nil {
		return err
	}
	return to.syncFolder(to.folder())
}

func (to *target) create(d *draft) error {
	if err := d.file.Sync(); err != nil {
		return err
	}
	if err := statOpen(d.file, &to.stat); err != nil {
		return err
	}
	if err := to.makeParents(); err != nil {
		return err
	}
	if err := d.become(to); err != nil {
		return racedIfExists(err)
	}
	return to.syncFolder(to.folder())
}

// overwrite changes the file in place, and undoes that on an error. Unlike a
// rename it can be seen half done, and a crash can leave it so.
func (to *target) overwrite(content io.ReaderAt, size int64) error {
	if flags, err := unix.FcntlInt(uintptr(descriptorOf(to.file)), unix.F_GETFL, 0); to.view == nil && (err != nil || flags&unix.O_RDWR == 0) {
		return unix.ETXTBSY
	}
	overlap := min(size, to.stat.Size)
	undo := make([]byte, min(overlap, MaxEditBytes))
	_, err := to.file.ReadAt(undo, 0)
	if changed := to.checkUnchanged(); changed != nil {
		return changed
	}
	if err != nil {
		return err
	}
	write := func(from, end int64) error {
		_, err := io.Copy(io.NewOffsetWriter(to.file, from), io.NewSectionReader(content, from, end-from))
		return err
	}
	// The growth goes first: a full disk then shows before any old byte is lost.
	var lost int64
	if err = write(overlap, size); err == nil {
		lost, err = overlap, write(0, overlap)
	}
	if err == nil {
		err = to.file.Truncate(size)
	}
	if err != nil {
		_, undoErr := to.file.WriteAt(undo[:min(lost, int64(len(undo)))], 0)
		if errors.Join(undoErr, to.file.Truncate(to.stat.Size)) != nil || lost > int64(len(undo)) {
			return fmt.Errorf("it may be partly overwritten: %w", cause(err))
		}
		return err
	}
	if to.stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 {
		_ = changeMode(to.file, modeOf(&to.stat)) // writing clears these bits, and only the owner may set them again
	}
	return to.file.Sync()
}
